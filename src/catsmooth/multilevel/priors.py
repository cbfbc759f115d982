"""The constants of the prior, on the scale of a log-linear model's effects."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Priors:
    """The hyperparameters of the multilevel model.

    They were tuned for squared error and coverage on resamples of published tables and surveys.

    A term's order is its number of variables, and the outcome counts as one. So a subgroup
    variable's main effect on the outcome has order 2.

    Attributes:
        intercept_variance: The fixed variance of the intercept.
        term_variances: The median variance of a term of order 1, 2, 3 and 4.
        cell_variance: The median variance of the cell effects, if no term's order applies to them.
        sparsity_variance: The median variance that a cell effect gains per unit of sparsity score.
        usual_cell_count: Fewer cells cannot show that rare ones are alike, so that variance is
            raised in proportion, and `max_sparsity` is lowered.
        max_sparsity: The upper bound of a cell's sparsity score.
        usual_term_counts: For orders 2 and 3, the number of terms at which the variances above
            hold, and the power of the ratio to it that multiplies them otherwise.
        kind_factors: The multiplier of a term's median variance, by kind of component.
        residual_spread: The standard deviation of a log variance, apart from the shared factors.
        shared_spreads: The standard deviation of each factor common to several log variances.
        order_loadings: The loadings on the factor that says whether numbers are codes.
        tail_variances: The variance that each tail component adds to an effect.
        tail_ratios: The median odds of each wider component against the one before it.
        tail_multiplier: The multiplier of the ordinary variance in a tail component.
        cell_tail_odds: The median odds that a cell effect is in the first tail component.
        term_tail_odds: Those odds for an indicator's coefficient, by the term's order.
        min_tail_count: Among few effects, the odds are raised until this many are expected in the
            tail, but not past a quarter of it.
        tail_degrees_of_freedom: The degrees of freedom of the prior on a tail's variance.
        tail_spread: The standard deviation of the log odds of each tail component.
    """

    intercept_variance: float = 25.0
    term_variances: tuple[float, ...] = (0.8, 0.04, 0.0035, 0.0008)
    cell_variance: float = 0.007
    sparsity_variance: float = 0.01
    usual_cell_count: int = 40
    max_sparsity: float = 100.0
    usual_term_counts: Mapping[int, tuple[int, float]] = field(
        default_factory=lambda: {2: (4, 0.5), 3: (8, 0.9)}
    )
    kind_factors: Mapping[str, float] = field(
        default_factory=lambda: {
            "levels": 1.0,
            "ordered levels": 0.08,
            "numbered levels": 0.15,
            "line": 2.0,
            "smooth": 0.17,
            "rough": 0.05,
            "trend": 0.9,
            "agreement": 0.5,
            "slope": 1.5,
            "slopes": 0.5,
            "curve": 0.12,
            "parent": 0.3,
            "spatial": 0.3,
        }
    )
    residual_spread: float = 0.85
    shared_spreads: Mapping[str, float] = field(
        default_factory=lambda: {
            "all": 0.6,
            "interactions": 0.7,
            "variable": 0.4,
            "component": 0.7,
            "kind": 0.3,
            "term": 0.5,
            "source": 0.3,
            "covariate": 1.5,
        }
    )
    order_loadings: Mapping[str, float] = field(
        default_factory=lambda: {"numbered levels": 1.3, "line": -0.4, "trend": -0.4}
    )
    tail_variances: tuple[float, ...] = (0.9, 12.0)
    tail_ratios: tuple[float, ...] = (0.04,)
    tail_multiplier: float = 3.0
    cell_tail_odds: float = 0.024
    term_tail_odds: tuple[float, ...] = (0.03, 0.02, 0.003, 0.0005)
    min_tail_count: float = 0.4
    tail_degrees_of_freedom: float = 3.0
    tail_spread: float = 1.2


PRIORS = Priors()
