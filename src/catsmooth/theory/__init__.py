"""Exact risks, large-sample limits and simulations of kernel smoothing on a known distribution.

The results follow Grund (1993) and Grund and Hall (1993), and use the notation of `docs/theory.md`:

- `p` is the true table, `y` holds the relative frequencies of a sample, and `u` is uniform.
- There are `m` variables, `t` cells and `n` observations.
- `k = A(w) y` is the estimate at bandwidth `w`, and `H_a` is the derivative of the kernel matrix
  `A` with respect to bandwidth `a` at 0.
- `S(p) = diag(p) - pp'` is the multinomial covariance of one observation.
- The summed squared error (SSE) is `|k - p|^2`. Its mean is the risk (MSSE).
"""

from catsmooth.theory.assumption_checks import Assumption, Assumptions, assumptions
from catsmooth.theory.asymptotics import Asymptotics, Limit, limit
from catsmooth.theory.binary_models import BinaryModel, SimulatedMean
from catsmooth.theory.error_distribution import ErrorLaw, error_law
from catsmooth.theory.exact_risk import (
    Optimum,
    Risk,
    kernel_matrix,
    optimal_bandwidth,
    risk,
    risk_curve,
)
from catsmooth.theory.first_order_limits import FirstOrder, first_order
from catsmooth.theory.losses import Fluctuation, fluctuation, kl_risk, weighted_risk
from catsmooth.theory.representative import Representative
from catsmooth.theory.sample_optimum import ActualOptimum, actual_optimum, squared_error
from catsmooth.theory.sample_sizes import SampleSize, sample_size
from catsmooth.theory.simulation import Simulation, simulate
from catsmooth.theory.spectra import BinaryOptimum, LogRisk, Spectrum, spectrum, walsh

__all__ = [
    "ActualOptimum",
    "Assumption",
    "Assumptions",
    "Asymptotics",
    "BinaryModel",
    "BinaryOptimum",
    "ErrorLaw",
    "FirstOrder",
    "Fluctuation",
    "Limit",
    "LogRisk",
    "Optimum",
    "Representative",
    "Risk",
    "SampleSize",
    "SimulatedMean",
    "Simulation",
    "Spectrum",
    "actual_optimum",
    "assumptions",
    "error_law",
    "first_order",
    "fluctuation",
    "kernel_matrix",
    "kl_risk",
    "limit",
    "optimal_bandwidth",
    "risk",
    "risk_curve",
    "sample_size",
    "simulate",
    "spectrum",
    "squared_error",
    "walsh",
    "weighted_risk",
]
