"""Level kernels: the prior covariance between the levels of one variable.

A kernel is a sum of components, each with its own variance. Components that share their
eigenvectors share a `Basis`, and differ only in their spectra. A variable's kernel is richest in a
main effect (tier 0), and has fewer features in a pair (tier 1) and in higher terms (tier 2).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.multilevel.smooth_bases import compute_autoregressive_basis, compute_matern_basis

# Ranks in a main effect and in a pair.
_ORDINAL_RANKS, _SPATIAL_RANKS = (24, 7), (256, 12)
_CURVE_RANK = 4
# The fraction of a trend's variance, in an interaction, that is not a line.
_CURVED_FRACTION = 0.05
# As fractions of the extent of a scale, of a covariate and of a map.
_ORDINAL_LENGTH, _CURVE_LENGTH, _MAP_LENGTH = 0.25, 0.25, 0.15
# With more covariates than this, their slopes share one variance and they have no curves.
_MAX_SEPARATE_COVARIATES = 16
# The more covariates there are, the likelier each is to be irrelevant.
_COUNT_POWER = 2.4
_MAX_STANDARD_SCORE, _MAX_SKEWNESS = 3.5, 0.5
# Numbers whose order was not declared may be codes, so less of a trend is expected.
_UNDECLARED_TREND_FRACTION = 0.8


class KernelComponent(NamedTuple):
    """One additive component of a level kernel.

    Attributes:
        kind: A key of `Priors.kind_factors`.
        source: The covariate or label that it comes from, if any.
        prior_fraction: Its fraction of the median variance of its kind.
    """

    variable: str
    kind: str
    source: str = ""
    prior_fraction: float = 1.0


@dataclass(frozen=True, eq=False)
class Basis:
    """Features of the levels of a variable, or of a pair of variables.

    Attributes:
        features: `(*level_counts, width)`, or None for an indicator of each level.
        center: The value subtracted from each feature. Centered on the data, an interaction leaves
            the terms below it unchanged.
        spectra: For each component, the prior variance of each feature's coefficient.
        is_sparse: Each feature stands for one level, so that heavy tails apply to single levels.
    """

    variables: tuple[int, ...]
    features: Floats | None
    center: Floats
    spectra: Mapping[KernelComponent, Floats]
    is_sparse: bool = False

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.center)

    def evaluate(self, codes: Sequence[Ints]) -> Floats:
        """Return the centered features, on a last axis. `codes` has an array for each variable."""
        index = tuple(codes[variable] for variable in self.variables)
        if self.features is None:
            return (index[0][..., None] == np.arange(self.width)) - self.center
        return self.features[index] - self.center


@dataclass(frozen=True, eq=False)
class LevelKernel:
    """The side information that defines the prior covariance of a variable's levels.

    Each array has an entry for each level.

    Attributes:
        proportions: The data's distribution over the levels, on which features are centered.
        positions: The numeric scores of ordered levels, with NaN for a level outside the order.
        covariates: Numbers, with NaN where missing.
        parents: Codes of labels, such as each county's region.
        neighbors: `(pair_count, 2)` pairs of adjacent levels.
        coordinates: `(level_count, dimension)` points, with NaN where unknown.
        is_covariate: The levels are only values of a covariate: they have no effects of their own
            and no interactions.
        is_order_declared: The positions are known to be ordinal. Otherwise they may be nominal
            codes.
    """

    name: str
    proportions: Floats
    positions: Floats | None = None
    covariates: Mapping[str, Floats] = field(default_factory=dict)
    parents: Mapping[str, Ints] = field(default_factory=dict)
    neighbors: Ints | None = None
    coordinates: Floats | None = None
    is_covariate: bool = False
    is_order_declared: bool = True

    @property
    def level_count(self) -> int:
        """The number of the variable's levels."""
        return len(self.proportions)

    @cached_property
    def is_ordinal(self) -> bool:
        """Whether at least three levels have distinct positions."""
        if self.positions is None:
            return False
        return len(np.unique(self.positions[np.isfinite(self.positions)])) > 2

    @property
    def may_be_long_codes(self) -> bool:
        """Whether it may be codes, and has too many levels for a pair's trend to span them."""
        return not self.is_order_declared and self.level_count > 2 + _ORDINAL_RANKS[1]

    def build_bases(self, variable: int) -> list[list[Basis]]:
        """Return the bases of each tier, for the variable with this index."""
        if self.level_count < 2:
            return [[], [], []]
        builder = _BasisBuilder(self, variable)
        main, pair = builder.build_covariate_bases()
        if self.is_covariate:
            return [main, [], []]
        for bases in (*builder.build_parent_bases(), *builder.build_spatial_bases()):
            main, pair = [*main, bases[0]], [*pair, bases[1]]
        if not self.is_ordinal:
            levels = builder.build_level_basis("levels")
            return [[levels, *main], [levels, *pair], [levels]]
        smooth, trend, low_rank_trend = builder.build_ordinal_bases()
        levels = builder.build_level_basis(builder.level_kind)
        return [
            [levels, smooth, *main],
            [*[levels] * self.may_be_long_codes, trend, *pair],
            [low_rank_trend],
        ]


@dataclass(frozen=True)
class _BasisBuilder:
    """Builds the bases of one variable's kernel."""

    kernel: LevelKernel
    variable: int

    def _create_basis(
        self,
        features: Floats,
        spectra: Mapping[KernelComponent, Floats],
        *,
        is_sparse: bool = False,
    ) -> Basis:
        """Return a basis whose features are centered on the data's level proportions."""
        center = self.kernel.proportions @ features
        return Basis((self.variable,), features, center, spectra, is_sparse)

    @property
    def level_kind(self) -> str:
        """The kind of the independent level effects of an ordered variable."""
        return "ordered levels" if self.kernel.is_order_declared else "numbered levels"

    def _create_component(
        self, kind: str, source: str = "", prior_fraction: float = 1.0
    ) -> KernelComponent:
        """Return a component of this variable."""
        return KernelComponent(self.kernel.name, kind, source, prior_fraction)

    def build_level_basis(self, kind: str) -> Basis:
        """Return independent effects of the levels. Two levels need only their difference."""
        level_count = self.kernel.level_count
        if level_count == 2:
            difference = np.array([[0], [np.sqrt(2)]])
            return self._create_basis(
                difference, {self._create_component(kind): np.ones(1)}, is_sparse=True
            )
        spectra = {self._create_component(kind): np.ones(level_count)}
        return Basis((self.variable,), None, self.kernel.proportions, spectra, is_sparse=True)

    def build_ordinal_bases(self) -> tuple[Basis, Basis, Basis]:
        """Return a line and a smooth remainder, for each tier.

        In a pair the basis is complete for a short scale, so a flat spectrum on it is an
        independent effect for each level.
        """
        positions = np.asarray(self.kernel.positions)
        on_scale = np.isfinite(positions)
        scores = (positions[on_scale] - positions[on_scale].mean()) / positions[on_scale].std()
        vectors, values = compute_matern_basis(
            scores[:, None], _ORDINAL_LENGTH * np.ptp(scores), _ORDINAL_RANKS[0], remove_line=True
        )
        features = np.zeros((len(positions), 1 + len(values)))
        features[on_scale] = np.column_stack([scores, vectors])
        line, smooth = np.eye(1, 1 + len(values))[0], np.append(0, values)
        fraction = 1.0 if self.kernel.is_order_declared else _UNDECLARED_TREND_FRACTION
        spectra = {
            self._create_component("line", "", fraction): line,
            self._create_component("smooth"): smooth,
        }
        if len(values) > _ORDINAL_RANKS[1]:
            spectra[self._create_component("rough")] = np.sqrt(smooth) / np.sqrt(smooth).sum()
        trend = (1 - _CURVED_FRACTION) * line + _CURVED_FRACTION * smooth

        def build_trend(rank: int, *, with_levels: bool) -> Basis:
            columns, spectrum = features[:, :rank], trend[:rank]
            flat = np.full(len(spectrum), 1 / (len(spectrum) + 1))
            if not on_scale.all():
                columns = np.column_stack([columns, ~on_scale])
                spectrum, flat = np.append(spectrum, 1), np.append(flat, 1)
            levels = {self._create_component(self.level_kind): flat} if with_levels else {}
            return self._create_basis(
                columns, {self._create_component("trend", "", fraction): spectrum} | levels
            )

        return (
            self._create_basis(features, spectra),
            build_trend(1 + _ORDINAL_RANKS[1], with_levels=not self.kernel.may_be_long_codes),
            build_trend(2, with_levels=False),
        )

    def build_covariate_bases(self) -> tuple[list[Basis], list[Basis]]:
        """Return a slope and a curve for each covariate; and for pairs, the slopes."""
        scores = {
            name: standardized
            for name, values in self.kernel.covariates.items()
            if (standardized := standardize_covariate(values)).any()
        }
        if not scores:
            return [], []
        count, features = len(scores), np.column_stack(list(scores.values()))
        pooled = self._create_basis(
            features, {self._create_component("slopes"): np.full(count, 1 / count)}
        )
        if count > _MAX_SEPARATE_COVARIATES:
            return [pooled], []
        main = []
        for name, column in scores.items():
            vectors, values = compute_matern_basis(
                column[:, None],
                _CURVE_LENGTH * float(np.ptp(column)),
                _CURVE_RANK,
                remove_line=True,
            )
            spectra = {
                self._create_component("slope", name, count**-_COUNT_POWER): np.eye(
                    1, 1 + len(values)
                )[0]
            }
            if len(values):
                spectra[self._create_component("curve", name, count**-_COUNT_POWER)] = np.append(
                    0, values
                )
            main.append(self._create_basis(np.column_stack([column, vectors]), spectra))
        return main, [pooled]

    def build_parent_bases(self) -> list[tuple[Basis, Basis]]:
        """Return an effect for each parent label, for a main effect and for a pair."""
        bases = []
        for name, codes in self.kernel.parents.items():
            labels = np.unique(codes)
            if 1 < len(labels) < len(codes):
                spectra = {self._create_component("parent", name): np.ones(len(labels))}
                basis = self._create_basis(codes[:, None] == labels, spectra)
                bases.append((basis, basis))
        return bases

    def build_spatial_bases(self) -> list[tuple[Basis, Basis]]:
        """Return the fields of the neighbors and the coordinates, for a main effect and a pair."""
        kernel, fields = self.kernel, {}
        if kernel.neighbors is not None and len(kernel.neighbors):
            fields["neighbors"] = compute_autoregressive_basis(
                kernel.neighbors, kernel.level_count, _SPATIAL_RANKS[0]
            )
        if kernel.coordinates is not None:
            is_known = np.isfinite(kernel.coordinates).all(axis=1)
            points = kernel.coordinates[is_known]
            if len(points) > 2 and (extent := 3.5 * np.sqrt(points.var(axis=0).sum())) > 0:
                known_vectors, values = compute_matern_basis(
                    points, _MAP_LENGTH * extent, _SPATIAL_RANKS[0] // 2, remove_line=False
                )
                vectors: Floats = np.zeros((kernel.level_count, len(values)))
                vectors[is_known] = known_vectors
                fields["coordinates"] = vectors, values
        bases = []
        for source, (vectors, values) in fields.items():
            name, rank = self._create_component("spatial", source), _SPATIAL_RANKS[1]
            spectra = {name: values}
            if source == "coordinates":
                spectra[self._create_component("rough", source)] = (
                    np.sqrt(values) / np.sqrt(values).sum()
                )
            low_rank = self._create_basis(vectors[:, :rank], {name: values[:rank]})
            bases.append((self._create_basis(vectors, spectra), low_rank))
        return bases


def standardize_covariate(values: Floats) -> Floats:
    """Return standard scores, with 0 where a value is missing.

    A covariate that is skewed to the right is taken on the log scale if that makes it more
    symmetric, and extreme scores are clipped, so that one level cannot decide a slope.
    """
    is_known, scores = np.isfinite(values), np.zeros(len(values))
    known = values[is_known]
    if len(known) < 2 or known.min() == known.max():
        return scores
    known = known / np.abs(known).max()
    candidates = [known]
    if known.min() >= 0:
        candidates.append(np.log(known + (known.min() == 0) * np.median(known[known > 0]) / 4))
    standardized = [(candidate - candidate.mean()) / candidate.std() for candidate in candidates]
    skewness = [abs(float((candidate**3).mean())) for candidate in standardized]
    use_log = len(candidates) > 1 and skewness[0] > max(_MAX_SKEWNESS, skewness[1])
    scores[is_known] = standardized[use_log].clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
    return scores


def build_agreement_basis(
    kernels: Sequence[LevelKernel], variables: tuple[int, int]
) -> Basis | None:
    """Return features of the distance between two answers, if both have the same scale.

    Two ratings of one thing tend to coincide, which no smooth surface describes.
    """
    first, second = (kernels[variable] for variable in variables)
    if not (first.is_ordinal and second.is_ordinal):
        return None
    first_mask, second_mask = (
        np.isfinite(np.asarray(kernel.positions)) for kernel in (first, second)
    )
    if first_mask.sum() != second_mask.sum():
        return None
    distance = np.abs(np.subtract.outer(first_mask.cumsum(), second_mask.cumsum()))
    distance = np.where(np.outer(first_mask, second_mask), np.minimum(distance, 2), 2)
    features = np.stack([distance == 0, distance / 2], axis=-1)
    component = KernelComponent(f"{first.name} x {second.name}", "agreement")
    spectrum = np.full(2, 1 / features.var(axis=(0, 1)).sum())
    return Basis(variables, features, features.mean(axis=(0, 1)), {component: spectrum})
