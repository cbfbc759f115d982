"""Compare the hypothesis tests with their peers: type I error, power, speed and memory.

For each contrast, the sample size is the first of a doubling series at which any method rejects in
70% of the pilot runs. Type I error is measured on two samples from the first population.
Needs hyppo.
"""

import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    format_duration,
    measure_seconds,
    parse_data_directory,
    print_header,
    print_row,
    simulate_latent_classes,
)
from contrasts import CONTRASTS, Contrast, Populations, build_populations
from hyppo.ksample import MMD
from hyppo.tools import compute_kern
from scipy import stats

import catsmooth as cs

SIGNIFICANCE_LEVEL = 0.05
PERMUTATION_COUNT = 199
REPETITION_COUNT = 100
PILOT_RUN_COUNT = 10
SAMPLE_SIZES = (15, 30, 60, 120, 240, 480)


def run_catsmooth_test(frame: pd.DataFrame, seed: int) -> float:
    """Return the p-value of `two_sample_test` between the two halves of `frame`."""
    sample_size = len(frame) // 2
    first, second = frame[:sample_size], frame[sample_size:]
    result = cs.two_sample_test(
        first, second, permutations=PERMUTATION_COUNT, random_state=seed, n_jobs=1
    )
    return result.pvalue


def compute_permutation_pvalue(
    statistic: Callable[[np.ndarray], np.ndarray], row_count: int, seed: int
) -> float:
    """Return the permutation p-value of `statistic` for two samples of equal size.

    `statistic` takes a matrix with one row of +1 and -1 sample labels per permutation.
    """
    signs = np.tile(np.repeat([1.0, -1.0], row_count // 2), (PERMUTATION_COUNT + 1, 1))
    signs[1:] = np.random.default_rng(seed).permuted(signs[1:], axis=1)
    values = statistic(signs)
    return float(np.mean(values >= values[0] - 1e-9))


def encode_as_codes(frame: pd.DataFrame) -> np.ndarray:
    """Return integer codes, with numeric columns binned at their quartiles and 0 for missing."""
    columns = [
        np.nan_to_num(np.ceil(4 * column.rank(pct=True).to_numpy()))
        if column.dtype == float
        else column.array.codes + 1
        for _, column in frame.items()
    ]
    return np.array(columns, int).T


def run_chi_square_test(frame: pd.DataFrame, seed: int) -> float:
    """Return the permutation p-value of Pearson's statistic on the full joint table."""
    cell_index = np.unique(encode_as_codes(frame), axis=0, return_inverse=True)[1].ravel()
    indicators = np.eye(cell_index.max() + 1)[cell_index]
    return compute_permutation_pvalue(
        lambda signs: ((signs @ indicators) ** 2 / indicators.sum(0)).sum(1), len(frame), seed
    )


def run_bonferroni_test(frame: pd.DataFrame, seed: int) -> float:
    """Return the smallest Bonferroni-adjusted p-value over the columns.

    Categorical columns get a chi-square test, and numeric ones a Kolmogorov-Smirnov test.
    """
    sample_size = len(frame) // 2
    pvalues, statistics, degrees_of_freedom = [], [], []
    for name, codes in zip(frame, encode_as_codes(frame).T, strict=True):
        totals = np.bincount(codes)
        if (is_observed := totals > 0).sum() < 2:
            continue
        if frame[name].dtype == float:
            values = frame[name].fillna(-np.inf).to_numpy()
            pvalues.append(stats.ks_2samp(values[:sample_size], values[sample_size:]).pvalue)
        else:
            count_differences = 2 * np.bincount(codes[:sample_size], minlength=len(totals)) - totals
            statistics.append((count_differences[is_observed] ** 2 / totals[is_observed]).sum())
            degrees_of_freedom.append(is_observed.sum() - 1)
    pvalues += list(stats.chi2.sf(statistics, degrees_of_freedom))
    return min(pvalues) * len(pvalues)


def encode_as_vectors(frame: pd.DataFrame) -> np.ndarray:
    """Return one-hot nominal columns, and ordinal and numeric columns scaled to variance 1/2."""
    blocks = []
    for _, column in frame.items():
        if column.dtype != float and not column.array.ordered:
            blocks.append(np.eye(len(column.array.categories) + 1)[column.array.codes])
            continue
        values = column.to_numpy() if column.dtype == float else column.array.codes.astype(float)
        values = np.where(column.isna(), values[column.notna()].mean(), values)
        blocks.append(values[:, None] / (np.sqrt(2) * values.std() or 1))
    return np.hstack(blocks)


def run_default_mmd_test(frame: pd.DataFrame, seed: int) -> float:
    """Return the p-value of hyppo's MMD test with its default settings."""
    return float(MMD().test(*np.split(encode_as_vectors(frame), 2)).pvalue)


def run_permuted_mmd_test(frame: pd.DataFrame, seed: int) -> float:
    """Return the permutation p-value of hyppo's unbiased MMD statistic.

    The permutations are vectorized here, because hyppo's loop takes hours.
    """
    kernel, _ = compute_kern(encode_as_vectors(frame), np.ones((len(frame), 1)), metric="gaussian")
    np.fill_diagonal(kernel, 0)
    column_sums, row_count = kernel.sum(axis=0), len(kernel)
    # U-centering makes the statistic unbiased.
    grand_mean = column_sums.sum() / (row_count - 1) / (row_count - 2)
    kernel += grand_mean - (column_sums + column_sums[:, None]) / (row_count - 2)
    np.fill_diagonal(kernel, 0)
    return compute_permutation_pvalue(
        lambda signs: ((signs @ kernel) * signs).sum(1), row_count, seed
    )


METHODS = {
    "catsmooth": run_catsmooth_test,
    "chi-square": run_chi_square_test,
    "Bonferroni": run_bonferroni_test,
    "MMD, permuted": run_permuted_mmd_test,
    "MMD, default": run_default_mmd_test,
}


def draw_samples(pair: Populations, sample_size: int, disjoint: bool, seed: int) -> pd.DataFrame:
    """Return a sample of each population, concatenated.

    Pass `disjoint` for populations derived from the same rows, so that no row is in both samples.
    """
    rng = np.random.default_rng(seed)
    if disjoint:
        first, second = np.split(rng.choice(len(pair.first), 2 * sample_size, replace=False), 2)
    else:
        first, second = (
            rng.choice(len(population), sample_size, replace=False) for population in pair
        )
    frame = pd.concat([pair.first.iloc[first], pair.second.iloc[second]], ignore_index=True)
    return frame.loc[:, frame[:sample_size].notna().any() & frame[sample_size:].notna().any()]


def compute_rejection_rates(
    pair: Populations, sample_size: int, disjoint: bool, seeds: range
) -> np.ndarray:
    """Return the rejection rate of each of `METHODS`, over one pair of samples per seed."""
    pvalues = []
    for seed in seeds:
        frame = draw_samples(pair, sample_size, disjoint, seed)
        pvalues.append([run_test(frame, seed) for run_test in METHODS.values()])
    return np.mean(np.array(pvalues) <= SIGNIFICANCE_LEVEL, axis=0)


def evaluate_contrast(
    data_directory: Path, contrast: Contrast
) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the sample size that the pilot selects, and each method's power and type I error."""
    pair, disjoint = build_populations(data_directory, contrast), contrast.kind != "groups"
    for sample_size in (
        n for n in SAMPLE_SIZES if n <= min(len(pair.first) // 2, len(pair.second))
    ):
        if (
            compute_rejection_rates(
                pair, sample_size, disjoint, range(1000, 1000 + PILOT_RUN_COUNT)
            ).max()
            >= 0.7
        ):
            break
    offset = 2000 + REPETITION_COUNT * CONTRASTS.index(contrast)
    seeds = range(offset, offset + REPETITION_COUNT)
    null_pair = Populations(pair.first, pair.first)
    return (
        sample_size,
        compute_rejection_rates(pair, sample_size, disjoint, seeds),
        compute_rejection_rates(null_pair, sample_size, True, seeds),
    )


def measure_power(data_directory: Path) -> None:
    """Print each method's power on each contrast, and its mean power and type I error."""
    print_header("Contrast", "Rows in each", *METHODS, "catsmooth under the null")
    powers, null_rates = [], []
    for contrast in CONTRASTS:
        sample_size, power, null_rate = evaluate_contrast(data_directory, contrast)
        print_row(contrast.name, sample_size, *(f"{value:.2f}" for value in (*power, null_rate[0])))
        powers.append(power)
        null_rates.append(null_rate)
    print_header("Mean", *METHODS)
    kinds = np.array([contrast.kind for contrast in CONTRASTS])
    for kind in dict.fromkeys(kinds):
        print_row(
            f"power, {kind}",
            *(f"{rate:.2f}" for rate in np.array(powers)[kinds == kind].mean(axis=0)),
        )
    print_row("power, all", *(f"{value:.3f}" for value in np.mean(powers, axis=0)))
    print_row(
        "rejections under the null", *(f"{value:.3f}" for value in np.mean(null_rates, axis=0))
    )


def simulate_confounded(rng: np.random.Generator, effect: float, *, is_discrete: bool) -> dict:
    """Return `independence_test` arguments for two columns with one common cause, `z`."""
    z = rng.integers(0, 6, 500) if is_discrete else rng.normal(size=500)
    noise = rng.normal(size=(2, 500)) / 2
    return {
        "data": {"a": z + noise[0], "b": z + noise[1] + effect * noise[0], "z": z},
        "given": "z",
    }


def simulate_numeric_confounders(
    rng: np.random.Generator, effect: float, *, column_count: int, is_linear: bool = True
) -> dict:
    """Return `independence_test` arguments with several binned continuous confounders."""
    z, noise = rng.normal(size=(column_count, 1000)), rng.normal(size=(2, 1000)) / 2
    mean = z.sum(axis=0) if is_linear else np.sin(2 * z[0]) + z[0] * z[-1]
    given = {f"z{index}": column for index, column in enumerate(z)}
    return {
        "data": {"a": mean + noise[0], "b": mean + noise[1] + effect * noise[0]} | given,
        "given": list(given),
        "bins": dict.fromkeys(given, 4),
    }


def simulate_oversampled(rng: np.random.Generator, effect: float) -> dict:
    """Return weighted rows, sampled at four times the rate where `a` and `b` are both positive."""
    a, b = rng.normal(size=(2, 2000))
    b += effect * a
    weights = np.where((a > 0) & (b > 0), 1, 4)
    is_sampled = rng.random(2000) < 1 / weights
    return {
        "data": {"a": a[is_sampled] > 0, "b": b[is_sampled] > 0},
        "weights": weights[is_sampled],
    }


def simulate_clustered(rng: np.random.Generator, effect: float) -> dict:
    """Return `independence_test` arguments for 200 clusters of 5 correlated rows."""
    cluster_index = np.repeat(np.arange(200), 5)
    a, b = rng.normal(size=(2, 200))[:, cluster_index] + rng.normal(size=(2, 1000)) / 2
    return {"data": {"a": a > 0, "b": b + effect * a > 0}, "clusters": cluster_index}


def measure_designs(_: Path) -> None:
    """Print the independence test's rejection rates where rows are not exchangeable."""
    cases: dict[str, Callable[..., dict]] = {
        "a confounder with 6 levels": partial(simulate_confounded, is_discrete=True),
        "a continuous confounder": partial(simulate_confounded, is_discrete=False),
        "two continuous confounders": partial(simulate_numeric_confounders, column_count=2),
        "the same, nonlinear": partial(
            simulate_numeric_confounders, column_count=2, is_linear=False
        ),
        "three continuous confounders": partial(simulate_numeric_confounders, column_count=3),
        "weights of 1 and 4": simulate_oversampled,
        "200 clusters of 5": simulate_clustered,
    }

    def format_rejection_rate(
        simulate: Callable[..., dict], effect: float, run_count: int, use_design: bool = True
    ) -> str:
        pvalues = []
        for rng in map(np.random.default_rng, range(run_count)):
            options = simulate(rng, effect)
            options = options if use_design else {"data": options["data"]}
            options |= {"a": "a", "b": "b", "permutations": PERMUTATION_COUNT, "random_state": rng}
            pvalues.append(cs.independence_test(**options).pvalue)
        return f"{np.mean(np.array(pvalues) <= SIGNIFICANCE_LEVEL):.3f}"

    print_header("Rejections", "Null, if ignored", "Null", "Slope of 0.3")
    for name, simulate in cases.items():
        print_row(
            name,
            format_rejection_rate(simulate, 0, 100, use_design=False),
            format_rejection_rate(simulate, 0, 400),
            format_rejection_rate(simulate, 0.3, 100),
        )


def measure_speed(_: Path) -> None:
    """Print the time of 9,999 permutations, against hyppo.

    hyppo's time is linear in the permutations, so it is extrapolated from runs with 3 and 23.
    """
    first, second = np.split(simulate_latent_classes(2_000, [2, 3, 4, 5] * 5), 2)
    x, y = np.split(
        encode_as_vectors(pd.DataFrame(np.vstack([first, second])).astype("category")), 2
    )
    MMD().test(x[:30], y[:30], reps=2, auto=False)
    short_seconds, long_seconds = (
        measure_seconds(partial(MMD().test, x, y, reps=reps, auto=False), budget=0, warm_up=False)
        for reps in (3, 23)
    )
    hyppo_seconds = short_seconds + (long_seconds - short_seconds) / 20 * (9_999 - 3)
    catsmooth_seconds = measure_seconds(
        partial(cs.two_sample_test, first, second, permutations=9_999, n_jobs=1)
    )
    print_header(
        "9,999 permutations, one thread", "catsmooth", f"hyppo {version('hyppo')}", "Ratio"
    )
    print_row(
        "2,000 x 20",
        format_duration(catsmooth_seconds),
        format_duration(hyppo_seconds),
        f"{hyppo_seconds / catsmooth_seconds:,.0f}x",
    )


def measure_growth(_: Path) -> None:
    """Print the two-sample test's time and peak memory as the row count grows."""
    print_header("Rows x 20, 999 permutations", "Time", "Peak memory")
    for row_count in (2_000, 20_000, 200_000):
        samples = np.split(simulate_latent_classes(row_count, [2, 3, 4, 5] * 5), 2)
        tracemalloc.start()
        elapsed = measure_seconds(partial(cs.two_sample_test, *samples), budget=0, warm_up=False)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print_row(f"{row_count:,}", format_duration(elapsed), f"{peak_bytes / 2**20:,.0f} MB")


PARTS = {
    "power": measure_power,
    "designs": measure_designs,
    "speed": measure_speed,
    "growth": measure_growth,
}


def main() -> None:
    data_directory, part_names = parse_data_directory(__doc__, PARTS)
    for name in part_names:
        PARTS[name](data_directory)


if __name__ == "__main__":
    main()
