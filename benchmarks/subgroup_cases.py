"""Measure bias, error and coverage in simulated cases where shrinkage can fail.

SAMPLES and SEED set the number of samples and the random seed.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import is_covered, parse_data_directory, print_header, print_row, read_dataset
from scipy.special import expit

import catsmooth as cs

SAMPLE_COUNT = int(os.environ.get("SAMPLES", 100))
SEED = int(os.environ.get("SEED", 2027))

type Rng = np.random.Generator


def average_over_samples(
    measure: Callable[[Rng], list[Any]], sample_count: int = SAMPLE_COUNT
) -> np.ndarray:
    """Return the mean of `measure` over `sample_count` calls that share one seeded generator."""
    rng = np.random.default_rng(SEED)
    return np.mean([measure(rng) for _ in range(sample_count)], axis=0)


def print_case(name: str, truth: float, estimate_sample: Callable[[Rng], Any]) -> None:
    """Print the mean and the coverage of the first estimate that `estimate_sample` returns."""

    def score_sample(rng: Rng) -> list[float]:
        result = estimate_sample(rng)
        return [result.estimate[0], is_covered(result, truth)[0]]

    estimate, coverage = average_over_samples(score_sample)
    print_row(name, f"{truth:.3g}", f"{estimate:.3g}", f"{coverage:.0%}")


def contrast_pooled_states(rng: Rng) -> Any:
    """Return the contrast of 25 pooled states against 25 others. The true difference is 0.1."""
    state = rng.integers(50, size=2000)
    names = np.array([f"s{index}" for index in range(50)])
    data = {"state": names[state], "y": rng.random(2000) < 0.4 + 0.1 * (state % 2)}
    return cs.fit(data).contrast({"y": True}, between={"state": [names[1::2], names[::2]]})


def poststratify_oversampled(rng: Rng, *, is_crossed: bool) -> Any:
    """Return the poststratified rate over 50 strata, which is 0.4 in the population.

    Alternate strata are oversampled 3:1, and have a rate of 0.5 against 0.3.
    """
    cells = pd.DataFrame({"a": [f"a{index // 5}" for index in range(50)], "b": list("vwxyz") * 10})
    cells = cells if is_crossed else pd.DataFrame({"stratum": cells.a + cells.b})
    is_oversampled = np.arange(50) % 2
    stratum = rng.choice(50, 2000, p=(1 + 2 * is_oversampled) / 100)
    data = cells.iloc[stratum].assign(y=rng.random(2000) < 0.3 + 0.2 * is_oversampled[stratum])
    return cs.fit(data).poststratify(cells.assign(n=1e6), counts="n").table({"y": True})


def contrast_one_stratum(rng: Rng) -> Any:
    """Return odds ratios in eight strata. The true ratio is 3 in the first and 1 in the others."""
    logits = np.repeat(rng.normal(-1, 0.3, (8, 1)), 2, axis=1)
    logits[0, 1] += np.log(3)
    events = rng.binomial(200, expit(logits))
    estimate = cs.fit_table(np.stack([200 - events, events], axis=-1))
    return estimate.contrast({2: 1}, between={1: [1, 0]}, by=0, measure="odds-ratio")


def contrast_one_age_group(rng: Rng) -> Any:
    """Return sex differences by age. The truth is 0.2 in the first group and 0 elsewhere."""
    age, sex = np.repeat(range(4), 250), rng.integers(2, size=1000)
    ages = np.array(["18-29", "30-44", "45-64", "65+"])
    data = {"age": ages[age], "sex": sex, "y": rng.random(1000) < 0.4 + 0.2 * sex * (age == 0)}
    return cs.fit(data).contrast({"y": True}, between={"sex": [1, 0]}, by="age")


def tabulate_skipped(rng: Rng, *, is_informative: bool) -> Any:
    """Return rates by group under item nonresponse.

    If `is_informative`, the response rate depends on `z`, which predicts `y`. Otherwise it is 10%
    in group a and 95% in the other groups.
    """
    group, z = rng.choice(list("abcd"), 2000), rng.integers(2, size=2000)
    y = rng.random(2000) < np.where(group == "a", 0.6, 0.4) + 0.5 * (z - 0.5)
    response_rate = np.where(z, 0.8, 0.2) if is_informative else np.where(group == "a", 0.1, 0.95)
    is_answered = rng.random(2000) < response_rate
    data = {"group": group, "z": z, "y": np.where(is_answered, y, np.array(None))}
    return cs.fit(data, missing="unknown").table({"y": True}, by="group")


def tabulate_few_clusters(rng: Rng, cluster_count: int, design: str) -> Any:
    """Return rates by group, where group a occupies `cluster_count` of 60 clusters.

    `design` is "clusters" or "replicates" for a score interval, or "model" for a model interval.
    """
    cluster = np.repeat(np.arange(60), 25)
    data = {"group": np.where(cluster < cluster_count, "a", "b"), "cluster": cluster}
    data["y"] = rng.random(1500) < rng.beta(2, 3, 60)[cluster]
    options: dict[str, Any] = {"clusters": "cluster"}
    if design == "replicates":
        data |= {f"r{omitted}": (cluster != omitted) * 60 / 59 for omitted in range(60)}
        options = {"replicates": (list(data)[3:], 59 / 60)}
    interval: Any = "model" if design == "model" else "score"
    return cs.fit(data, ["group", "y"], **options).table({"y": True}, by="group", interval=interval)


def measure_coverage(_: Path) -> None:
    """Print the mean estimate and the coverage in each adverse case."""
    print_header("Case", "Truth", "Mean estimate", "Coverage")
    print_case("25 states pooled against 25", 0.1, contrast_pooled_states)
    print_case(
        "50 strata, half oversampled", 0.4, partial(poststratify_oversampled, is_crossed=False)
    )
    print_case("The same as 10 x 5 cells", 0.4, partial(poststratify_oversampled, is_crossed=True))
    print_case("Odds ratio in one of eight strata", 3, contrast_one_stratum)
    print_case("A difference in one of four age groups", 0.2, contrast_one_age_group)
    print_case("A subgroup that skips 90%", 0.6, partial(tabulate_skipped, is_informative=False))
    print_case(
        "Skipping depends on another column",
        0.6,
        partial(tabulate_skipped, is_informative=True),
    )
    for cluster_count, design in (2, "clusters"), (4, "clusters"), (3, "replicates"), (3, "model"):
        kind = "model interval" if design == "model" else f"score interval by {design}"
        name = f"A subgroup in {cluster_count} of 60 clusters, {kind}"
        print_case(
            name, 0.4, partial(tabulate_few_clusters, cluster_count=cluster_count, design=design)
        )


def measure_means(_: Path) -> None:
    """Print the squared error and coverage of group means, for several outcome distributions."""
    print_header("Means of 50 groups of 20", "Squared error / direct", "Coverage")
    distributions: dict[str, Callable[[Rng, Any], Any]] = {
        "Normal": lambda rng, effect: (rng.normal(effect), effect),
        "Normal, effects of 3": lambda rng, effect: (rng.normal(3 * effect), 3 * effect),
        "Log-normal": lambda rng, effect: (rng.lognormal(effect, 1), np.exp(effect + 0.5)),
        "Log-normal, both 0.5": lambda rng, effect: (
            rng.lognormal(effect / 2, 0.5),
            np.exp(effect / 2 + 0.125),
        ),
        "Shifted exponential": lambda rng, effect: (
            5 + effect + rng.exponential(1, effect.shape),
            effect + 6,
        ),
        "Five-point scale": lambda rng, effect: (
            1 + rng.binomial(4, expit(effect)),
            1 + 4 * expit(effect),
        ),
    }
    for name, draw in distributions.items():

        def score_sample(rng: Rng, draw: Any = draw) -> list[float]:
            values, truth = draw(rng, np.repeat(rng.normal(size=50), 20))
            groups = np.repeat([f"g{index:02}" for index in range(50)], 20)
            mean, truth = cs.fit({"g": groups, "y": values}).mean("y", by="g"), truth[::20]
            errors = [np.mean((estimates - truth) ** 2) for estimates in (mean.estimate, mean.raw)]
            return [*errors, is_covered(mean, truth).mean()]

        model_error, direct_error, coverage = average_over_samples(score_sample)
        print_row(name, f"{model_error / direct_error:.2f}", f"{coverage:.0%}")


def compare_stratified_widths(rng: Rng) -> list[float]:
    """Return the interval's width over the design-based width, when strata predict the outcome."""
    stratum, group = rng.integers(10, size=4000), rng.choice(["a", "b"], 4000)
    y = rng.random(4000) < np.where(stratum < 5, 0.02, 0.98)
    estimate = cs.fit({"stratum": stratum, "g": group, "y": y}, strata="stratum")
    table = estimate.table({"y": True})
    return [float((table.upper - table.lower)[0] / (3.92 * table.raw_error[0]))]


def compare_ordinal_inference(rng: Rng) -> list[float]:
    """Return the squared error with inferred ordinal columns, and with `ordered=` declared."""
    age, rating = rng.integers(7, size=500), rng.integers(5, size=500)
    truth = expit(0.3 * (np.arange(7)[:, None] - 3) - 0.3 * (np.arange(5) - 2))
    ages = np.array([f"{10 * index + 20}-{10 * index + 29}" for index in range(7)])
    data = {"age": ages[age], "rating": rating + 1, "y": rng.random(500) < truth[age, rating]}
    tables = (
        cs.fit(data, ordered=ordered).table({"y": True}, by=["age", "rating"])
        for ordered in (None, ["age", "rating"])
    )
    return [np.mean((table.probability - truth.ravel()) ** 2) for table in tables]


def print_large_sample_checks() -> None:
    """Print the fit to empty cells, and the dependence on column order, at n = 1e8."""
    rng = np.random.default_rng(0)
    margins = [rng.dirichlet(np.full(size, 0.3)) for size in (12, 8, 6)]
    expected = np.einsum("i,j,k->ijk", *margins) * rng.lognormal(0, 1, (12, 8, 6))
    counts = rng.multinomial(10**8, expected.ravel() / expected.sum()).reshape(expected.shape)
    counts.flat[counts.argmax()] = 0
    table, transposed = (cs.fit_table(array).table().to_numpy() for array in (counts, counts.T))
    max_empty_count = (table * counts.sum())[counts == 0].max()
    print_row("Largest expected count of an empty cell, n = 1e8", f"{max_empty_count:.2f}")
    max_change = np.abs(transposed.T / table - 1).max()
    print_row("Largest relative change with the column order", f"{max_change:.1e}")


def print_seat_belt_ratio(data_directory: Path) -> None:
    """Print a weighted risk ratio, and how many bootstrap intervals cover its direct estimate."""
    crashes, roles = read_dataset(data_directory / "surveys/nass_crashes.csv.gz")
    crashes[roles["weight"]] = crashes[roles["weight"]].astype(float)

    def contrast_belts(data: pd.DataFrame) -> Any:
        estimate = cs.fit(data, weights=roles["weight"])
        return estimate.contrast(
            {"dead": "dead"}, between={"seatbelt": ["none", "belted"]}, by="dvcat", measure="ratio"
        )

    full_sample = contrast_belts(crashes)
    index = full_sample.levels["dvcat"].index("10-24")

    def score_resample(rng: Rng) -> list[bool]:
        result = contrast_belts(crashes.sample(frac=1, replace=True, random_state=rng))
        return [is_covered(result, full_sample.raw[index])[index]]

    [coverage] = average_over_samples(score_resample, 30)
    print_row(
        "nass_crashes, belt risk ratio at 10-24 km/h",
        f"{full_sample.estimate[index]:.1f}; direct {full_sample.raw[index]:.1f}; "
        f"covers {30 * coverage:.0f} of 30 resamples",
    )


def measure_other_cases(data_directory: Path) -> None:
    """Print checks of stratified widths, ordinal inference, large samples and real contrasts."""
    print_header("Case", "Result")
    [width_ratio] = average_over_samples(compare_stratified_widths, 10)
    print_row("Width over the design's, if the outcome follows the strata", f"{width_ratio:.2f}")
    inferred_error, declared_error = average_over_samples(compare_ordinal_inference)
    print_row(
        "Squared error of ranges and integers, without over with `ordered=`",
        f"{inferred_error / declared_error:.3f}",
    )
    print_large_sample_checks()
    gss = cs.fit(data_directory / "areas/gss_abortion.csv.gz", ["year", "abany"])
    change = gss.contrast({"abany": 1}, between={"year": [2018, 1985]})
    print_row(
        "gss_abortion, 2018 against 1985", f"{change.estimate[0]:+.3f}; direct {change.raw[0]:+.3f}"
    )
    print_seat_belt_ratio(data_directory)


PARTS = {
    "coverage": measure_coverage,
    "means": measure_means,
    "others": measure_other_cases,
}


def main() -> None:
    data_directory, part_names = parse_data_directory(__doc__, PARTS)
    for name in part_names:
        PARTS[name](data_directory)


if __name__ == "__main__":
    main()
