"""Measure the tests' type I error and power on simulated surveys, against R's svychisq.

The peer needs Rscript on the PATH, with survey.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import print_header, print_row, run_rscript
from scipy.special import ndtri

import catsmooth as cs

SIGNIFICANCE_LEVEL = 0.05
PERMUTATION_COUNT = 199
RUN_COUNT = 200
NULL_RUN_COUNT = 1000
HALVES, THIRDS, TWELFTHS = (0.5,), (1 / 3, 2 / 3), tuple(np.arange(1, 12) / 12)
SVYCHISQ_SCRIPT = """
suppressMessages(library(survey))
p <- sapply(split(d <- read.csv(file("stdin")), d$run), function(x) tryCatch(
  svychisq(~a0 + b, svydesign(~cluster, strata = ~stratum, weights = ~weight, data = x))$p.value,
  error = function(e) 1))
cat(ifelse(is.na(p), 1, p))
"""


class Survey(NamedTuple):
    """A simulated survey of columns a0, a1, ... and b, which are discretized normal variables.

    Attributes:
        row_count: The approximate sample size.
        cluster_count: The number of clusters, or 0 for independent rows.
        a_quantiles: The quantiles at which each a column is cut.
        b_quantiles: The quantiles at which b is cut.
        column_count: The number of a columns.
        intraclass_correlations: The between-cluster fraction of the variance of a, and of b.
        log_size_sd: The standard deviation of the log cluster size.
        log_weight_sd: The standard deviation of the log weight, excluding oversampling.
        oversample: The relative sampling probability where a0 and b are both above their lowest
            level.
        stratum_count: The number of strata, which group the clusters by their effects on a0.
        group_count: The level count of a conditioning column that shifts a and b, or 0 for none.
        is_two_sample: Whether to test the two levels of b as two samples.
        effect: The slope of a0 on b at which power is measured.
    """

    row_count: int
    cluster_count: int = 0
    a_quantiles: tuple[float, ...] = THIRDS
    b_quantiles: tuple[float, ...] = HALVES
    column_count: int = 1
    intraclass_correlations: tuple[float, float] = (0.3, 0.3)
    log_size_sd: float = 0.0
    log_weight_sd: float = 0.5
    oversample: float = 1.0
    stratum_count: int = 1
    group_count: int = 0
    is_two_sample: bool = False
    effect: float = 0.3

    def draw_sample(self, effect: float, rng: np.random.Generator) -> pd.DataFrame:
        """Return one sample, in which the latent a0 has slope `effect` on the latent b."""
        candidate_count = int(self.row_count * max(self.oversample, 1))
        cluster = np.arange(candidate_count)
        variable_count = self.column_count + 1
        values = rng.normal(size=(candidate_count, variable_count))
        stratum = np.zeros(candidate_count, int)
        if self.cluster_count:
            sizes = np.exp(self.log_size_sd * rng.normal(size=self.cluster_count))
            cluster = rng.choice(self.cluster_count, candidate_count, p=sizes / sizes.sum())
            effects = rng.normal(size=(self.cluster_count, variable_count))
            correlations = np.repeat(self.intraclass_correlations, [self.column_count, 1])
            values = np.sqrt(correlations) * effects[cluster] + np.sqrt(1 - correlations) * values
            effect_rank = effects[:, 0].argsort().argsort()
            stratum = effect_rank[cluster] * self.stratum_count // self.cluster_count
        values[:, 0] = (values[:, 0] + effect * values[:, -1]) / np.hypot(1, effect)
        group = rng.integers(self.group_count or 1, size=candidate_count)
        values += np.linspace(-1, 1, self.group_count)[group, None] if self.group_count else 0
        frame = pd.DataFrame(np.digitize(values[:, :-1], ndtri(self.a_quantiles))).add_prefix("a")
        frame["b"] = np.digitize(values[:, -1], ndtri(self.b_quantiles))
        sampling_rate = np.where((frame.a0 > 0) & (frame.b > 0), self.oversample, 1)
        weight = np.exp(self.log_weight_sd * rng.normal(size=candidate_count)) / sampling_rate
        frame = frame.assign(group=group, weight=weight, stratum=stratum, cluster=cluster)
        return frame[rng.random(candidate_count) * max(self.oversample, 1) < sampling_rate]

    def draw_samples(self, effect: float, run_count: int) -> Iterator[pd.DataFrame]:
        """Return an iterator over `run_count` samples with fixed seeds."""
        return (
            self.draw_sample(effect, np.random.default_rng([7, run])) for run in range(run_count)
        )

    def compute_pvalue(self, frame: pd.DataFrame, seed: int) -> float:
        """Return catsmooth's p-value for `frame`, or NaN if the test raises `CatsmoothError`."""
        names = [f"a{index}" for index in range(self.column_count)]
        options: dict[str, Any] = {
            "weights": "weight",
            "permutations": PERMUTATION_COUNT,
            "random_state": seed,
            "n_jobs": 1,
        }
        if self.cluster_count:
            options |= {"clusters": "cluster", "strata": "stratum"}
        data = {name: column.to_numpy() for name, column in frame.items()}
        try:
            if self.is_two_sample:
                first, second = (
                    {name: values[data["b"] == level] for name, values in data.items()}
                    for level in (0, 1)
                )
                return cs.two_sample_test(first, second, names, **options).pvalue
            given = "group" if self.group_count else None
            return cs.independence_test(data, names, "b", given, **options).pvalue
        except cs.CatsmoothError:
            return np.nan


RARE = (0.95,)
CLUSTER_LEVEL_B = (0.3, 1.0)  # Intraclass correlations that make b constant within a cluster.
SURVEYS = {
    "mild weights": Survey(400, effect=0.2),
    "very unequal weights": Survey(1000, log_weight_sd=1.5),
    "one corner oversampled 10 times": Survey(400, a_quantiles=HALVES, oversample=10, effect=0.2),
    "one corner undersampled 10 times": Survey(1000, a_quantiles=HALVES, oversample=0.1),
    "two outcomes of 10%, unequal weights": Survey(
        500, a_quantiles=(0.9,), b_quantiles=(0.9,), log_weight_sd=1, effect=0.5
    ),
    "an outcome of 5%, very unequal weights": Survey(
        1000, a_quantiles=RARE, b_quantiles=(0.8,), log_weight_sd=1.5, effect=0.5
    ),
    "a rare corner oversampled 10 times": Survey(
        500, a_quantiles=RARE, b_quantiles=(0.7,), oversample=10
    ),
    "a rare corner undersampled 3 times": Survey(
        1000, a_quantiles=(0.9,), b_quantiles=(0.8,), oversample=1 / 3
    ),
    "a sparse 12 x 12 table": Survey(
        100, a_quantiles=TWELFTHS, b_quantiles=TWELFTHS, log_weight_sd=1, effect=0.7
    ),
    "15 clusters": Survey(600, 15),
    "30 clusters": Survey(900, 30, effect=0.2),
    "60 clusters": Survey(1200, 60, effect=0.15),
    "15 very unequal clusters": Survey(600, 15, log_size_sd=1),
    "60 very unequal clusters": Survey(1200, 60, log_size_sd=1, effect=0.2),
    "30 clusters in 15 strata": Survey(900, 30, stratum_count=15, effect=0.2),
    "30 clusters, two outcomes of 10%": Survey(
        900, 30, (0.9,), (0.9,), log_size_sd=0.5, effect=0.5
    ),
    "60 clusters, rare cluster-level traits": Survey(
        300, 60, (0.85,), (0.85,), intraclass_correlations=(1, 1), effect=1
    ),
    "15 clusters, a 12 x 12 table": Survey(
        300, 15, TWELFTHS, TWELFTHS, log_size_sd=0.5, effect=0.4
    ),
    "15 clusters, 8 columns": Survey(
        200, 15, column_count=8, intraclass_correlations=(0.6, 0.6), log_size_sd=0.5, effect=1
    ),
    "given 5 groups, 20 clusters": Survey(600, 20, group_count=5, log_size_sd=0.5, effect=0.5),
    "given 100 groups of 3": Survey(300, group_count=100, effect=0.5),
    "two samples, 30 against 570, an outcome of 5%": Survey(
        600, a_quantiles=RARE, b_quantiles=RARE, is_two_sample=True, effect=0.5
    ),
    "the same, weights within 0.1% of 1": Survey(
        600,
        a_quantiles=RARE,
        b_quantiles=RARE,
        log_weight_sd=0.0003,
        is_two_sample=True,
        effect=0.5,
    ),
    "two samples that share 15 clusters": Survey(600, 15, log_size_sd=0.5, is_two_sample=True),
    "two samples of about 30 and 10 clusters": Survey(
        800,
        40,
        b_quantiles=(0.72,),
        intraclass_correlations=CLUSTER_LEVEL_B,
        log_size_sd=0.5,
        is_two_sample=True,
        effect=0.5,
    ),
    "two samples of about 12 clusters, 8 columns": Survey(
        200,
        24,
        column_count=8,
        intraclass_correlations=CLUSTER_LEVEL_B,
        log_size_sd=0.5,
        is_two_sample=True,
        effect=1,
    ),
}


def run_catsmooth_tests(survey: Survey, effect: float, run_count: int) -> str:
    """Return catsmooth's formatted rejection rate, among the tests that return a p-value."""
    frames = enumerate(survey.draw_samples(effect, run_count))
    pvalues = np.array([survey.compute_pvalue(frame, seed) for seed, frame in frames])
    return f"{np.mean(pvalues[~np.isnan(pvalues)] <= SIGNIFICANCE_LEVEL):.3f}"


def run_svychisq_tests(survey: Survey, effect: float, run_count: int) -> str:
    """Return the formatted rejection rate of the second-order Rao-Scott test.

    The result is empty unless the survey is one small two-way table.
    """
    if survey.column_count > 1 or survey.group_count or len(survey.a_quantiles) > 2:
        return ""
    frames = [
        frame.assign(run=run) for run, frame in enumerate(survey.draw_samples(effect, run_count))
    ]
    output = run_rscript(SVYCHISQ_SCRIPT, pd.concat(frames))
    return f"{np.mean(np.array(output.split(), float) <= SIGNIFICANCE_LEVEL):.3f}"


def main() -> None:
    print_header("Survey", "Null", "Null, svychisq", "Power", "Power, svychisq")
    for name, survey in SURVEYS.items():
        print_row(
            name,
            run_catsmooth_tests(survey, 0, NULL_RUN_COUNT),
            run_svychisq_tests(survey, 0, RUN_COUNT),
            run_catsmooth_tests(survey, survey.effect, RUN_COUNT),
            run_svychisq_tests(survey, survey.effect, RUN_COUNT),
        )


if __name__ == "__main__":
    main()
