"""The options that declare the roles and types of the columns."""

from dataclasses import dataclass

from catsmooth.cli import syntax
from catsmooth.cli.options import Flag, Keywords, RepeatedOption, define_option_group
from catsmooth.data.labels import to_number
from catsmooth.errors import OptionError


@define_option_group("Variables", 1)
@dataclass(frozen=True, kw_only=True)
class VariableOptions:
    """The roles and types of the columns.

    Attributes:
        columns: `A,B`: the variables to model. By default, all columns except counts, weights,
            survey design columns, identifiers and free text.
        exclude: `A,B`: the columns to leave out.
        count: The column of frequency weights: the number of observations that each row represents.
        no_count: Do not treat any column as counts.
        weight: The column of survey weights.
        no_weight: Do not treat any column as survey weights.
        strata: The column of survey strata.
        clusters: The column of primary sampling units.
        replicates: `A,B,...`: the columns of replicate weights.
        replicate_scale: The multiplier of each replicate's squared deviation in the variance.
        fpc: The finite population correction, as a column or a number: each stratum's population
            size or sampling fraction.
        order: An ordinal variable: `COL=low,mid,high`, or `COL` alone if its levels are numbers or
            ranges. Repeatable.
        levels: `COL=a,b`: a nominal variable's levels, observed or not. Repeatable.
        numeric: `A,B`: the numeric columns. By default, types are inferred from the values.
        no_numeric: `A,B`: the columns whose numbers are category labels.
        bin: `COL=18,30,65`: a numeric column's bin edges, or `COL=5`: its bin count. Repeatable.
        impossible: `A=x,B=y`: a structural zero, a combination that cannot occur. Repeatable.
        drop_missing: Drop incomplete rows. By default, missing values form a separate level.
        missing_unknown: Treat missing values as missing at random, and marginalize over them.
    """

    columns: RepeatedOption = ()
    exclude: RepeatedOption = ()
    count: str | None = None
    no_count: Flag = False
    weight: str | None = None
    no_weight: Flag = False
    strata: str | None = None
    clusters: str | None = None
    replicates: RepeatedOption = ()
    replicate_scale: float | None = None
    fpc: str | None = None
    order: RepeatedOption = ()
    levels: RepeatedOption = ()
    numeric: RepeatedOption = ()
    no_numeric: RepeatedOption = ()
    bin: RepeatedOption = ()
    impossible: RepeatedOption = ()
    drop_missing: Flag = False
    missing_unknown: Flag = False

    def to_keywords(self) -> Keywords:
        """Return the data arguments of `fit` and `read_observations`."""
        self._check_conflicts()
        ordinal_levels = syntax.parse_level_lists(
            "--order", filter(syntax.is_assignment, self.order)
        )
        ordinal_names = syntax.parse_names(
            value for value in self.order if not syntax.is_assignment(value)
        )
        levels = syntax.parse_level_lists("--levels", self.levels)
        if conflicts := sorted(ordinal_levels.keys() & levels.keys()):
            raise OptionError(f"--order and --levels both list column {conflicts[0]!r}. Keep one.")
        replicates = syntax.parse_names(self.replicates)
        numeric = dict.fromkeys(syntax.parse_names(self.numeric), True)
        bin_texts = syntax.parse_level_lists("--bin", self.bin)
        missing = "unknown" if self.missing_unknown else "level"
        fpc_number = to_number(self.fpc)
        return {
            "columns": syntax.parse_names(self.columns) or None,
            "counts": False if self.no_count else self.count,
            "exclude": syntax.parse_names(self.exclude) or None,
            "weights": False if self.no_weight else self.weight,
            "strata": self.strata,
            "clusters": self.clusters,
            "replicates": (replicates, self.replicate_scale) if replicates else None,
            "fpc": self.fpc if fpc_number is None else fpc_number,
            "numeric": numeric | dict.fromkeys(syntax.parse_names(self.no_numeric), False),
            "bins": {name: _parse_bins(texts) for name, texts in bin_texts.items()},
            "levels": (levels | ordinal_levels) or None,
            "ordered": [*ordinal_levels, *ordinal_names],
            "impossible": [syntax.parse_pairs("--impossible", [cell]) for cell in self.impossible],
            "missing": "drop" if self.drop_missing else missing,
        }

    def _check_conflicts(self) -> None:
        """Raise `OptionError` if two options contradict each other, or one needs another."""
        if self.count is not None and self.no_count:
            raise OptionError("--count and --no-count disagree. Keep one.")
        if self.weight is not None and self.no_weight:
            raise OptionError("--weight and --no-weight disagree. Keep one.")
        if self.drop_missing and self.missing_unknown:
            raise OptionError("--drop-missing and --missing-unknown disagree. Keep one.")
        numeric_names = set(syntax.parse_names(self.numeric))
        if conflicts := sorted(numeric_names.intersection(syntax.parse_names(self.no_numeric))):
            raise OptionError(
                f"--numeric and --no-numeric both list column {conflicts[0]!r}. Keep one."
            )
        if self.replicate_scale is not None and not self.replicates:
            raise OptionError(
                "--replicate-scale needs replicate weights. Name their columns in --replicates."
            )


def _parse_bins(texts: list[str | None]) -> int | list[str | None]:
    """Return a single integer as the bin count, and anything else as the list of edges."""
    first_text = texts[0] or ""
    return int(first_text) if len(texts) == 1 and first_text.isdecimal() else texts
