"""The default joint model of a table with few enough cells to enumerate."""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from catsmooth.arrays import Floats, Ints, log
from catsmooth.compute.factors import compute_log_bandwidth
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.data.schema import ABSENT
from catsmooth.density.density import Density, LogProbabilities, TableDensity
from catsmooth.density.kernel.base import build_space
from catsmooth.density.kernel.selection.criteria import ScaledFloat
from catsmooth.density.log_linear.kernel import KernelEstimates, smooth_table
from catsmooth.density.log_linear.poisson import LogLinearFit
from catsmooth.density.model import BandwidthModel
from catsmooth.density.new_levels import estimate_log_new_level_probabilities
from catsmooth.io.model_files.archive import StateDict, check_invariant, get_validated_array


@dataclass(eq=False)
class LogLinearModel(BandwidthModel):
    """The log-linear model itself, or with a fixed bandwidth, the data smoothed toward it.

    Attributes:
        table: Every cell's probability. The log-linear model is not saved, but fitted when needed.
        value: The leave-one-out criterion, if it has been computed.
    """

    observations: Observations
    table: Floats
    bandwidth: Floats
    value: float | None
    selector: str
    notes: tuple[str, ...] = ()
    kernel_name, criterion, is_criterion_cheap = "pairwise", "likelihood", True

    @classmethod
    def fit(
        cls,
        rows: Observations,
        fixed_bandwidth: Floats | None = None,
        start: LogLinearFit | None = None,
    ) -> LogLinearModel:
        """Return the log-linear model or, with `fixed_bandwidth`, the data smoothed toward it.

        Args:
            start: A model of similar observations, for a warm start.
        """
        log_linear = LogLinearFit(rows, start)
        if fixed_bandwidth is None:
            model = cls(
                rows, log_linear.probability, np.ones(len(rows.schema.level_counts)), None, "auto"
            )
        else:
            [table] = smooth_table(
                build_space(rows.schema),
                rows,
                log_linear,
                compute_log_bandwidth(fixed_bandwidth)[None],
            ).tables
            model = cls(rows, table / table.sum(), fixed_bandwidth, None, "fixed")
        # A warm fit serves only the next warm refit, so that a saved copy answers alike.
        vars(model)["_start" if start else "log_linear"] = log_linear
        return model

    @cached_property
    @override
    def density(self) -> Density:
        return TableDensity(build_space(self.observations.schema), self.table)

    @cached_property
    def log_linear(self) -> LogLinearFit:
        """The log-linear model, refitted if this model was loaded from a file."""
        return LogLinearFit(self.observations)

    @cached_property
    def _start(self) -> LogLinearFit:
        """The log-linear model from which a warm refit starts."""
        return self.log_linear

    @cached_property
    def _estimate(self) -> KernelEstimates:
        """The kernel estimate at the fitted bandwidths."""
        return smooth_table(
            self.density.space,
            self.observations,
            self.log_linear,
            compute_log_bandwidth(self.bandwidth)[None],
        )

    @override
    def score_new_levels(
        self, codes: Ints, new_variables: Ints, workers: Workers
    ) -> LogProbabilities:
        """Return scores in which a new level has its Good-Turing probability, independently."""
        codes = codes.copy()
        codes[:, new_variables] = ABSENT
        logs, errors = self.density.compute_log_probability(codes, workers)
        return LogProbabilities(
            logs + estimate_log_new_level_probabilities(self.observations)[new_variables].sum(),
            errors,
        )

    def compute_held_out_scores(self, rows: Ints, workers: Workers) -> Floats:
        """Return leave-one-out log probabilities from the cavity distributions."""
        observations = self.observations
        weight = (observations.weighted_counts / observations.counts)[rows]
        neighbor_sums = self._estimate.neighbor_sums[0, rows]
        self_weights = self._estimate.self_weights[0, rows]
        return log(
            (neighbor_sums + self_weights * (observations.weighted_counts[rows] - weight))
            / (observations.sample_size - weight)
        )

    @override
    def compute_criterion(self, workers: Workers) -> ScaledFloat:
        if self.value is None:
            self.value = float(self._estimate.compute_criteria(self.observations)[0])
        return ScaledFloat(self.value)

    @override
    def compute_criterion_curve(self, powers: Floats, workers: Workers) -> list[ScaledFloat]:
        log_w = np.outer(powers, compute_log_bandwidth(self.bandwidth))
        estimates = smooth_table(self.density.space, self.observations, self.log_linear, log_w)
        return [
            ScaledFloat(value) for value in estimates.compute_criteria(self.observations).tolist()
        ]

    @override
    def refit(self, observations: Observations, workers: Workers) -> LogLinearModel:
        return self.fit(observations, self.bandwidth if self.selector == "fixed" else None)

    @override
    def warm_refit(self, observations: Observations, workers: Workers) -> LogLinearModel:
        return self.fit(
            observations, self.bandwidth if self.selector == "fixed" else None, self._start
        )

    @override
    def to_dict(self) -> StateDict:
        self.compute_criterion(Workers())
        return {
            "kind": "pairwise-table",
            "table": self.table,
            "bandwidth": self.bandwidth,
            "value": np.array([self.value]),
            "rule": self.selector,
            "notes": list(self.notes),
        }

    @classmethod
    def from_dict(cls, record: StateDict, observations: Observations) -> LogLinearModel:
        """Return the model that `to_dict` serialized."""
        table = get_validated_array(record, "table", observations.schema.cell_count, minimum=0)
        check_invariant(abs(table.sum() - 1) < 1e-9, "table, which is not a distribution")
        check_invariant(not np.isnan(record["value"]).any(), "criterion")
        settings = record["value"].item(), record["rule"], tuple(record["notes"])
        return cls(observations, table, record["bandwidth"], *settings)
