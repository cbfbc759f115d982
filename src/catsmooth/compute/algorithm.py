"""The interface of the algorithms that evaluate a kernel's criteria, and the choice among them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.leave_one_out import CriterionValue, LeaveOneOut, SquaredErrorName
from catsmooth.compute.settings import DEFAULT_EXECUTION, ExecutionSettings
from catsmooth.compute.space import Space
from catsmooth.compute.workers import Workers

# The typical number of evaluations in a search for per-variable bandwidths.
_PER_VARIABLE_EVALUATION_COUNT = 100


@dataclass(frozen=True, eq=False)
class CriterionProblem:
    """The distinct rows of a sample, and the evaluations that a search will request.

    Attributes:
        shared_bandwidth_count: The number of shared bandwidths to evaluate, or 0 for per-variable
            bandwidths.
        is_likelihood: Whether the criterion is the likelihood rather than a squared error.
        needs_log_domain: Whether kernel sums below the floating-point range must stay accurate.
        settings: The block sizes and thresholds of the algorithm.
    """

    space: Space
    codes: Ints
    leave_one_out: LeaveOneOut
    workers: Workers
    shared_bandwidth_count: int = 0
    is_likelihood: bool = True
    needs_log_domain: bool = False
    settings: ExecutionSettings = DEFAULT_EXECUTION

    @property
    def row_count(self) -> int:
        """The number of distinct rows."""
        return len(self.codes)

    @property
    def is_single_sample(self) -> bool:
        """Whether the data are one sample rather than a batch of simulated samples."""
        return len(self.leave_one_out.weighted_counts) == 1

    @property
    def evaluation_count(self) -> int:
        """The expected number of criterion evaluations."""
        return self.shared_bandwidth_count or _PER_VARIABLE_EVALUATION_COUNT


class Algorithm(ABC):
    """Evaluates one kernel's criteria on one data set, at log bandwidths `(B, parameter_count)`.

    Attributes:
        operation_count: The estimated floating-point operations of one evaluation.
        supports_float32: Whether float32 bandwidths give a faster, less precise evaluation.
    """

    parameter_count: int
    operation_count: float
    supports_float32 = False

    @abstractmethod
    def evaluate_likelihood(self, log_w: Floats, with_gradient: bool) -> CriterionValue:
        """Return the likelihood criterion. Its gradient may be None unless requested."""

    @abstractmethod
    def evaluate_squared_error(
        self, log_w: Floats, name: SquaredErrorName, with_gradient: bool
    ) -> CriterionValue:
        """Return the squared error `name`. The gradient may be None unless it is requested."""

    def solve_closed_form(self, name: SquaredErrorName) -> Floats | None:
        """Return each sample's optimal shared bandwidth, or None if it needs a search."""
        return None


class AlgorithmFactory(Protocol):
    """An `Algorithm` class that can estimate its cost before it is instantiated."""

    def __call__(self, problem: CriterionProblem) -> Algorithm: ...

    def estimate_cost(self, problem: CriterionProblem) -> float:
        """Return the operation count of setup and search, or infinity if unsupported."""


def select_cheapest_algorithm(
    problem: CriterionProblem, candidates: Sequence[AlgorithmFactory]
) -> Algorithm:
    """Return an instance of the first candidate with the lowest estimated cost."""
    return min(candidates, key=lambda candidate: candidate.estimate_cost(problem))(problem)
