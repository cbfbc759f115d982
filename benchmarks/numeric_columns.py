"""Compare the default density of one numeric column with scipy's `gaussian_kde`."""

import numpy as np
import scipy
from common import print_header, print_row
from scipy import stats

import catsmooth as cs

DISTRIBUTIONS = {
    "normal": stats.norm(),
    "uniform": stats.uniform(),
    "lognormal": stats.lognorm(1.5),
    "Cauchy": stats.cauchy(),
    "two modes": stats.dgamma(30),
}


def measure_densities(repeat_count: int = 5) -> None:
    """Print each estimator's median KL divergence from the truth, on 2,000 test points."""
    print_header("Distribution", "n", "catsmooth", f"scipy {scipy.__version__} gaussian_kde")
    rng = np.random.default_rng(1)
    for name, distribution in DISTRIBUTIONS.items():
        for sample_size in (300, 3000):
            losses = []
            for _ in range(repeat_count):
                train = distribution.rvs(sample_size, random_state=rng)
                test = distribution.rvs(2000, random_state=rng)
                log_densities = cs.fit(train).logpmf(test), stats.gaussian_kde(train).logpdf(test)
                losses.append((distribution.logpdf(test) - log_densities).mean(axis=1))
            print_row(
                name, f"{sample_size:,}", *(f"{loss:.3f}" for loss in np.median(losses, axis=0))
            )


if __name__ == "__main__":
    measure_densities()
