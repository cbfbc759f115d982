"""Reading a survey design from the options `strata`, `clusters`, `replicates` and `fpc`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from catsmooth.arrays import Bools, Floats, Ints, sum_by_index
from catsmooth.data.design import SurveyDesign, compute_replicate_rank
from catsmooth.data.labels import LabelIndex, format_label_list, strip_zero_fraction
from catsmooth.errors import DataError, Option, OptionError
from catsmooth.io.in_memory.columns import factorize_column
from catsmooth.io.input_types import ColumnInput, TableInput
from catsmooth.io.sources import Source, is_scalar
from catsmooth.io.survey_design.replicate_weights import (
    ReplicateColumns,
    compute_replicate_scales,
    read_replicate_multipliers,
)
from catsmooth.io.survey_design.sampling_fractions import (
    compute_sampling_fractions,
    read_fpc_values,
)

# A column's name, or its values.
ColumnOption = Hashable | ArrayLike | None
# Column names, or a matrix with one column for each replicate. Either may be paired with a scale.
ReplicatesOption = (
    Sequence[Hashable] | ArrayLike | tuple[TableInput, float | Sequence[float]] | None
)


@dataclass(frozen=True)
class SurveyDesignOptions:
    """The survey design options, before they are resolved against the data.

    Attributes:
        strata: The stratum column, as a name or as values.
        clusters: The column of primary sampling units, as a name or as values.
        replicates: The replicate weights.
        replicate_scale: The multiplier of the replicate variance, or one for each replicate.
        fpc: The finite population correction: population sizes or sampling fractions, as one
            number, a column name or values.
    """

    strata: ColumnOption = None
    clusters: ColumnOption = None
    replicates: ReplicateColumns | None = None
    replicate_scale: object = None
    fpc: ColumnOption = None

    @classmethod
    def from_options(
        cls,
        strata: ColumnOption,
        clusters: ColumnOption,
        replicates: ReplicatesOption,
        fpc: ColumnOption = None,
    ) -> SurveyDesignOptions:
        """Return the validated options, with a `(columns, scale)` pair of replicates unpacked."""
        columns: TableInput = replicates
        scale = None
        if isinstance(columns, tuple | list) and len(columns) == 2 and not is_scalar(columns[0]):
            columns, scale = columns
        if columns is not None:
            is_matrix = np.ndim(columns) == 2
            columns = np.asarray(columns) if is_matrix else list(np.ravel(columns).tolist())
            if np.shape(columns)[-1] < 2:
                raise OptionError(Option("replicates"), " needs at least two columns.")
        if columns is not None and fpc is not None:
            raise OptionError(
                Option("fpc"),
                " cannot be combined with ",
                Option("replicates"),
                ", whose weights and scale already include any finite population correction. "
                "Leave out ",
                Option("fpc"),
                ".",
            )
        return cls(strata, clusters, columns, scale, fpc)

    @property
    def is_given(self) -> bool:
        """Whether any design option was given."""
        return bool(self.columns) or self.fpc is not None

    @property
    def columns(self) -> list[ColumnInput]:
        """The design's columns, each as a name or as its values."""
        replicates = self.replicates if isinstance(self.replicates, list) else [self.replicates]
        fpc = None if isinstance(self.fpc, Real) else self.fpc
        columns = self.strata, self.clusters, fpc, *replicates
        return [column for column in columns if column is not None]

    def read_design(
        self,
        source: Source,
        counts: Floats | None,
        weights: Floats | None,
        allow_missing: bool,
        notes: list[str],
    ) -> tuple[SurveyDesign, Bools]:
        """Return the design of the rows, and a mask of those whose stratum or cluster is missing.

        Args:
            allow_missing: Accept a missing stratum or cluster, because such rows will be dropped.
            notes: A list to which notes on the design are appended.
        """
        name_lookup = LabelIndex(source.names)
        counts = np.ones(source.row_count) if counts is None else counts
        stratum, stratum_names = _read_groups(
            source, name_lookup, self.strata, "strata", allow_missing
        )
        cluster, _ = _read_groups(source, name_lookup, self.clusters, "clusters", allow_missing)
        missing_mask = (stratum < 0) | (cluster < 0)
        sampled_mask = (counts > 0) & ~missing_mask
        if not sampled_mask.any():
            raise DataError("No observation has both its stratum and its cluster.")
        sampled_strata = np.unique(stratum[sampled_mask])
        stratum = sampled_strata.searchsorted(stratum)
        if self.clusters is None:
            nested_cluster = None
            psu_counts = sum_by_index(stratum[sampled_mask], counts[sampled_mask])
        else:
            nested_cluster, psu_counts = _nest_clusters(stratum, cluster, sampled_mask)

        if self.replicates is None:
            stratum_names = [stratum_names[index] for index in sampled_strata]
            fractions = None
            if self.fpc is not None:
                fractions = compute_sampling_fractions(
                    read_fpc_values(self.fpc, source, name_lookup)[sampled_mask],
                    stratum[sampled_mask],
                    psu_counts,
                    stratum_names=None if self.strata is None else stratum_names,
                    psu_noun=self._psu_noun,
                )
            self._check_psu_counts(psu_counts, fractions, stratum_names, notes)
            design = SurveyDesign(stratum, nested_cluster, psu_counts, sampling_fractions=fractions)
            return design, missing_mask

        weights = np.ones(source.row_count) if weights is None else weights
        used_mask = sampled_mask & (weights > 0)
        multipliers = read_replicate_multipliers(
            self.replicates, source, name_lookup, weights, used_mask
        )
        scales = compute_replicate_scales(self.replicate_scale, multipliers[used_mask], notes)
        row_scales = (weights * np.sqrt(counts))[used_mask, None]
        rank = compute_replicate_rank(multipliers[used_mask] * row_scales)
        design = SurveyDesign(
            stratum, nested_cluster, psu_counts, multipliers, scales, replicate_rank=rank
        )
        return design, missing_mask

    @property
    def _psu_noun(self) -> str:
        """The name of a primary sampling unit (PSU) in messages."""
        return "observation" if self.clusters is None else "cluster"

    def _check_psu_counts(
        self,
        psu_counts: Floats,
        sampling_fractions: Floats | None,
        stratum_names: Sequence[Hashable],
        notes: list[str],
    ) -> None:
        """Raise `DataError` if every stratum has one PSU. Append a note if only some do."""
        if psu_counts.max() < 2:
            raise DataError(
                f"No stratum has more than one {self._psu_noun}, so the sampling error cannot be "
                "estimated. Check ",
                Option("strata"),
                " and ",
                Option("clusters"),
                ".",
            )
        singleton_mask = psu_counts == 1
        if sampling_fractions is not None:  # A fully sampled stratum has no sampling error.
            singleton_mask &= sampling_fractions < 1
        if names := [stratum_names[index] for index in np.flatnonzero(singleton_mask).tolist()]:
            notes.append(
                f"Strata with a single {self._psu_noun} ({format_label_list(names)}) are compared "
                "with the overall mean, which errs towards wide intervals."
            )


def _nest_clusters(stratum: Ints, cluster: Ints, sampled_mask: Bools) -> tuple[Ints, Floats]:
    """Return a cluster index that is unique across strata, and each stratum's cluster count.

    Surveys reuse the same cluster numbers in every stratum.
    """
    stride = cluster.max() + 1
    keys = stratum * stride + cluster
    sampled_keys = np.unique(keys[sampled_mask])
    return sampled_keys.searchsorted(keys), np.bincount(sampled_keys // stride).astype(float)


def _read_groups(
    source: Source, name_lookup: LabelIndex, column: ColumnInput, keyword: str, allow_missing: bool
) -> tuple[Ints, Sequence[Hashable]]:
    """Return each row's stratum or cluster index, with -1 for missing, and the group names.

    Groups are numbered by sorted name, so that the indices do not depend on the row order. Without
    a `column`, all rows are in one group.
    """
    if column is None:
        return np.zeros(source.row_count, np.intp), [None]
    option = Option(keyword)
    if is_scalar(column):
        labels, codes = factorize_column(
            column, source.get_column(name_lookup.get_column_index(column, option))
        )
    else:
        labels, codes = factorize_column(keyword, column)
    if len(codes) != source.row_count:
        raise OptionError(
            option,
            f" has {len(codes):,} values, but the data has {source.row_count:,} rows. Give one "
            "column. Of several stages of clusters, give the first.",
        )
    texts = [None if label is None else strip_zero_fraction(str(label)) for label in labels.values]
    names = sorted({text for text in texts if text is not None})
    index_by_name = {name: index for index, name in enumerate(names)}
    label_groups = [-1 if text is None else index_by_name[text] for text in texts]
    group = np.array(label_groups, np.intp)[codes]
    if not allow_missing and group.min() < 0:
        raise DataError(
            option,
            " has missing values. Fill them in, or leave those rows out with ",
            Option("missing", "drop", "--drop-missing"),
            ".",
        )
    return group, names
