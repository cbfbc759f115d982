"""The log-linear model of a joint table: the multilevel model with a Poisson likelihood."""

from functools import cached_property

import numpy as np

from catsmooth.arrays import Floats, Ints, log, sum_by_index
from catsmooth.data.observations import Observations
from catsmooth.density.count_models import fit_joint_model
from catsmooth.density.kernel.base import build_space
from catsmooth.density.level_kernels import build_level_kernel, get_kernel_sort_key
from catsmooth.multilevel.heavy_tails import Cavity
from catsmooth.multilevel.kernels import LevelKernel
from catsmooth.multilevel.likelihoods import Poisson, compute_softmax
from catsmooth.multilevel.solver import MultilevelFit


def build_table_kernels(observations: Observations) -> tuple[list[int], list[LevelKernel]]:
    """Return the variables in model order, and their kernels. Only a declared order counts."""
    kernels = [
        build_level_kernel(
            variable,
            sum_by_index(codes, observations.counts, len(variable.levels)),
            infer_order=False,
        )
        for variable, codes in zip(observations.schema.variables, observations.codes.T, strict=True)
    ]
    order = sorted(range(len(kernels)), key=lambda v: get_kernel_sort_key(kernels[v]))
    order = [v for v in order if kernels[v].level_count > 1] or order[:1]
    return order, [kernels[variable] for variable in order]


class LogLinearFit:
    """A fitted log-linear model. Its arrays are flat over the cells, in the schema's order.

    Args:
        start: A model of the same table and similar observations, for a warm start.
    """

    def __init__(self, observations: Observations, start: LogLinearFit | None = None) -> None:
        space = build_space(observations.schema)
        order, kernels = build_table_kernels(observations)
        self._model_cell: Ints = space.get_marginal_cell_index(order)
        self._row_cell = self._model_cell[space.get_cell_index(observations.codes)]
        self._possible = space.support_mask
        possible = self._possible[np.argsort(self._model_cell)]
        self._model = fit_joint_model(
            observations, self._row_cell, kernels, possible, start.fit if start else None
        )
        self.fit: MultilevelFit = self._model.fit

    @cached_property
    def probability(self) -> Floats:
        """Each cell's fitted probability, which is zero in a structural zero."""
        return compute_softmax(
            self.fit.predictor.T[:, self._model_cell] + log(self._possible * 1.0)
        )[0]

    @cached_property
    def left_out_ratio(self) -> Floats:
        """The factor on each distinct row's fitted count if one of its observations is removed.

        The cell is refitted under its cavity distribution, with all other parameters fixed.
        """
        fit, cell = self.fit, self._row_cell
        likelihood, cavity = fit.compute_cavity()
        assert isinstance(likelihood, Poisson)
        counts = likelihood.counts[cell]
        reduced_counts = counts * (
            1 - 1 / self._model.quasi_counts.observation_counts.reshape(-1, 1)[cell]
        )
        prior = Cavity(cavity.mean[cell], cavity.variance[cell])
        variances = fit.get_ordinary_variances(fit.log_variances).cells[cell]
        held_out_rate, fitted_rate = (
            fit.tails[None].compute_mean_rate(
                Poisson(cell_counts, likelihood.exposure[cell]), prior, variances
            )
            for cell_counts in (reduced_counts, counts)
        )
        return np.minimum(held_out_rate / fitted_rate, 1)[:, 0]
