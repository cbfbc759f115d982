"""The model of a product of Aitchison-Aitken and Gaussian kernels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.factors import compute_log_bandwidth
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.data.schema import UNSEEN, Schema
from catsmooth.density.density import Given, LogProbabilities, group_by_missingness
from catsmooth.density.kernel.aitchison_aitken.kernel import AitchisonAitken
from catsmooth.density.kernel.base import Kernel
from catsmooth.density.kernel.gaussian.bins import (
    clip_to_range,
    compute_bin_edges,
    find_point_masses,
)
from catsmooth.density.kernel.gaussian.criteria import MIXED_CRITERIA, MixedCriterion
from catsmooth.density.kernel.gaussian.density import GaussianDensity
from catsmooth.density.kernel.gaussian.sample import MixedSample
from catsmooth.density.kernel.gaussian.search import (
    MIXED_SELECTORS,
    BandwidthLimits,
    select_mixed_bandwidth,
)
from catsmooth.density.kernel.selection.criteria import INFINITY_THRESHOLD, ScaledFloat
from catsmooth.density.model import MAX_CHEAP_CRITERION_OPERATIONS, BandwidthModel
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import StateDict, check_invariant, get_validated_array


class GaussianModel(BandwidthModel):
    """A kernel estimate for mixed data.

    `bandwidth` holds `w` for a categorical variable, and `h` for a numeric one.
    """

    kernel_name = "aitchison-aitken times gaussian"

    def __init__(
        self,
        observations: Observations,
        kernel: Kernel,
        criterion: str,
        selector: str,
        bandwidth: Floats,
    ) -> None:
        self.observations, self.kernel = observations, kernel
        self.criterion = criterion
        self.selector = selector
        self.bandwidth = bandwidth

    @classmethod
    def fit(
        cls,
        observations: Observations,
        kernel: Kernel,
        criterion: str,
        bandwidth: str | Floats,
        workers: Workers,
    ) -> GaussianModel:
        """Return the model at fixed bandwidths, or at those of one of the `MIXED_SELECTORS`.

        `observations` must hold the numeric values.
        """
        sample = _build_sample(observations, kernel)
        if not isinstance(bandwidth, str):
            return cls(observations, kernel, criterion, "fixed", bandwidth)
        limits = BandwidthLimits.from_density_sample(sample)
        selected_bandwidth = select_mixed_bandwidth(
            MIXED_CRITERIA[criterion](sample), limits, bandwidth, workers
        )
        model = cls(observations, kernel, criterion, bandwidth, selected_bandwidth)
        model.notes = list(_build_notes(observations.schema, selected_bandwidth, limits.lower))
        return model

    @property
    @override
    def relative_bandwidth(self) -> Floats:
        """Each `w`, or for a numeric variable the relative weight at one standard deviation.

        That weight is kept strictly between 0 and 1.
        """
        sample = self.density.training_sample
        weights = self.bandwidth.copy()
        z_scores = np.minimum(sample.standard_deviations / self.bandwidth[sample.numeric], 6)
        weights[sample.numeric] = np.exp(-(np.maximum(z_scores, 1e-3) ** 2) / 2)
        return weights

    @cached_property
    @override
    def density(self) -> GaussianDensity:
        return self._build_density(_build_sample(self.observations, self.kernel))

    def _build_density(self, sample: MixedSample) -> GaussianDensity:
        """Return the estimate from `sample` at the model's bandwidths."""
        schema = self.observations.schema
        edges = [
            compute_bin_edges(schema.variables[variable], bins, sample.sorted_numbers[:, column])
            for column, (variable, bins) in enumerate(schema.bins.items())
        ]
        return GaussianDensity(sample, self.bandwidth, edges)

    def _add_new_levels(self, codes: Ints, new_variables: Ints) -> tuple[GaussianDensity, Ints]:
        """Return the estimate with one more level in `new_variables`, and `codes` set to it."""
        sample = self.density.training_sample
        if not len(new_variables):
            return self.density, codes
        space = self.kernel.add_new_levels(sample.space, new_variables.tolist())
        codes = codes.astype(space.code_dtype)
        codes[:, new_variables] = np.array(sample.space.sizes)[new_variables]
        return self._build_density(replace(sample, space=space)), codes

    @override
    def score_new_levels(
        self, codes: Ints, new_variables: Ints, workers: Workers
    ) -> LogProbabilities:
        density, codes = self._add_new_levels(codes, new_variables)
        return density.compute_log_probability(codes, workers)

    def compute_log_density(self, query: Query, workers: Workers) -> LogProbabilities:
        """Return the log density of each row of levels and numeric values."""
        logs = np.empty(len(query.codes))
        for rows, seen_mask in group_by_missingness(-1 * (query.codes == UNSEEN)):
            density, codes = self._add_new_levels(query.codes[rows], np.flatnonzero(~seen_mask))
            logs[rows] = density.compute_log_density(codes, query.numbers[rows], workers)
        return LogProbabilities(logs)

    def draw_rows(
        self, count: int, given: Given, rng: np.random.Generator, workers: Workers
    ) -> tuple[Ints, dict[int, Floats]]:
        """Return `count` rows of codes, and each numeric variable's values by its index."""
        codes, draws = self.density.draw_rows(count, given, rng)
        value_ranges = self.density.training_sample.sorted_numbers[[0, -1]]
        schema = self.observations.schema
        return codes, {
            variable: clip_to_range(
                draws[:, column], codes[:, variable], bins, value_ranges[:, column], rng
            )
            for column, (variable, bins) in enumerate(schema.bins.items())
        }

    @property
    @override
    def is_criterion_cheap(self) -> bool:
        return (
            self._criterion_value is not None
            or self.selector != "fixed"
            or self._build_criterion().operation_count < MAX_CHEAP_CRITERION_OPERATIONS
        )

    def _build_criterion(self) -> MixedCriterion:
        return MIXED_CRITERIA[self.criterion](self.density.training_sample)

    @override
    def compute_criterion(self, workers: Workers) -> ScaledFloat:
        if self._criterion_value is None:
            [self._criterion_value] = self.compute_criterion_curve(np.ones(1), workers)
        return self._criterion_value

    @override
    def compute_criterion_curve(self, powers: Floats, workers: Workers) -> list[ScaledFloat]:
        """Return the criterion with the kernel raised to each power `p`, so `h / sqrt(p)`."""
        if self.observations.sample_size < 2:
            return [ScaledFloat(np.nan)] * len(powers)
        criterion = self._build_criterion()
        fitted_logs = compute_log_bandwidth(self.bandwidth)
        numeric, values = criterion.sample.numeric, []
        for power in powers:
            logs = fitted_logs * power
            logs[numeric] = fitted_logs[numeric] - np.log(power) / 2
            value, _, log_scale = criterion.evaluate(logs, workers)
            factor = value.item() if value < INFINITY_THRESHOLD else np.inf
            values.append(ScaledFloat(factor, float(np.squeeze(log_scale))))
        return values

    @override
    def refit(self, observations: Observations, workers: Workers) -> GaussianModel:
        bandwidth = self.bandwidth if self.selector == "fixed" else self.selector
        return self.fit(observations, self.kernel, self.criterion, bandwidth, workers)

    @override
    def to_dict(self) -> StateDict:
        return {
            "kind": "gaussian",
            "rule": self.selector,
            "criterion": self.criterion,
            "bandwidth": self.bandwidth,
            "notes": list(self.notes),
        } | self.kernel.to_dict(self.density.space)

    @classmethod
    def from_dict(cls, record: StateDict, observations: Observations) -> GaussianModel:
        """Return the model saved by `to_dict`, after validating the entries of `record`."""
        schema = observations.schema
        numeric_values = observations.numbers
        check_invariant(
            numeric_values is not None
            and numeric_values.size
            and np.isfinite(numeric_values).all(),
            "numbers",
        )
        check_invariant(
            record["criterion"] in MIXED_CRITERIA and record["rule"] in (*MIXED_SELECTORS, "fixed"),
            "options",
        )
        bandwidth = get_validated_array(record, "bandwidth", len(schema.variables), minimum=0)
        check_invariant((bandwidth[list(schema.numeric_indices)] > 0).all(), "bandwidths")
        check_invariant((np.delete(bandwidth, schema.numeric_indices) <= 1).all(), "bandwidths")
        kernel = AitchisonAitken.from_dict(record, schema)
        # This validates the distances.
        kernel.build_space(schema)
        model = cls(observations, kernel, record["criterion"], record["rule"], bandwidth)
        model.notes = list(map(str, record["notes"]))
        return model


def _build_sample(observations: Observations, kernel: Kernel) -> MixedSample:
    """Return the sample of `observations`, with the distances of `kernel`."""
    sample = MixedSample.from_observations(observations)
    return replace(sample, space=kernel.build_space(observations.schema))


def _build_notes(schema: Schema, bandwidth: Floats, lower_limits: Floats) -> Iterator[str]:
    """Yield a note for each numeric variable with heavy ties or a point mass."""
    for (variable, bins), limit in zip(schema.bins.items(), lower_limits, strict=True):
        name = schema.names[variable]
        if bandwidth[variable] <= limit * (1 + 1e-9):
            yield (
                f"Column {name!r} has so many ties that its bandwidth stopped at its lower limit, "
                "0.4 of the smallest difference between its values."
            )
        elif not bins.is_integer and (points := find_point_masses(schema.variables[variable])):
            yield (
                f"Column {name!r} has a point mass at {min(points.values()):g}, which a "
                "Gaussian kernel spreads over nearby values. The default estimate keeps it."
            )
