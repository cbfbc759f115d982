"""Measure subgroup estimates and their intervals on samples from known populations.

The `multilevel`, `clusters` and `speed` parts need Rscript on the PATH, with lme4 and survey.
SAMPLES and SEED set the number of samples and the random seed.
"""

import io
import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import (
    compute_geometric_mean,
    format_duration,
    get_dataset_name,
    is_covered,
    measure_seconds,
    parse_data_directory,
    print_header,
    print_row,
    read_dataset,
    run_rscript,
)
from scipy.stats import zscore

import catsmooth as cs
from catsmooth.estimation.uncertainty.intervals import compute_wilson_interval

SAMPLE_SIZES = (300, 2000)
SAMPLE_COUNT = int(os.environ.get("SAMPLES", 30))
MIN_SUBGROUP_SIZE = 30
MAX_SMALL_TABLE_CELLS = 4096
NORMAL_QUANTILE = 1.959964
SEED = int(os.environ.get("SEED", 2027))
# Whether ordered variables have a linear trend, and the highest order of the random effects.
GLMER_MODELS = {
    "Main effects": (False, 1),
    "With trends": (True, 1),
    "With interactions": (True, 2),
}
GLMER_SCRIPT = """
suppressMessages(library(lme4)); all <- read.csv(file("stdin"))
for (d in split(all, all$sample)) {{
  d[grep("^v", names(d))] <- lapply(d[grep("^v", names(d))], factor)
  elapsed <- system.time(fit <- suppressWarnings(suppressMessages(
    glmer(cbind(yes, no) ~ {terms}, d[d$yes + d$no > 0, ], binomial))))[["elapsed"]]
  cat(elapsed, predict(fit, d, type = "response", allow.new.levels = TRUE), "\n")
}}
"""
SURVEY_SCRIPT = """
suppressMessages(library(survey)); all <- read.csv(file("stdin"))
for (d in split(all, all$sample)) {
  design <- svydesign(~district, weights = rep(1, nrow(d)), data = d)
  by <- svyby(~y, ~group, design, svymean)
  write.table(cbind(d$sample[1], by$group, confint(by)), row.names = FALSE, col.names = FALSE)
}
"""


check_coverage = partial(is_covered, tolerance=1e-12)


class Population(NamedTuple):
    """A population's table of counts, with the outcome on the last axis, and its ordinal axes."""

    name: str
    counts: np.ndarray
    ordered: list[int]

    def draw_samples(self, sample_size: int, sample_count: int = SAMPLE_COUNT) -> np.ndarray:
        """Return `sample_count` multinomial tables of `sample_size` observations each."""
        probabilities = self.counts.ravel() / self.counts.sum()
        rng = np.random.default_rng([sample_size, SEED])
        samples = rng.multinomial(sample_size, probabilities, sample_count)
        return samples.reshape(-1, *self.counts.shape)

    @property
    def proportions(self) -> np.ndarray:
        """The outcome's distribution in each subgroup."""
        return normalize_outcome(self.counts)

    @property
    def weights(self) -> np.ndarray:
        """Each subgroup's fraction of the population, or 0 below `MIN_SUBGROUP_SIZE`."""
        sizes = self.counts.sum(axis=-1, keepdims=True)
        sizes = sizes * (sizes >= MIN_SUBGROUP_SIZE)
        return sizes / sizes.sum()

    def compute_error(self, tables: Any) -> float:
        """Return the weighted squared error of the subgroup proportions, summed over `tables`."""
        errors = normalize_outcome(np.asarray(tables)) - self.proportions
        return float((self.weights * errors**2).sum())


def normalize_outcome(tables: np.ndarray) -> np.ndarray:
    """Return `tables` normalized along the last axis. Empty subgroups stay 0."""
    return tables / np.maximum(tables.sum(axis=-1, keepdims=True), 1e-300)


def dichotomize_outcome(counts: np.ndarray, threshold: int) -> np.ndarray:
    """Return `counts` with a binary outcome: whether the level's index is at least `threshold`."""
    return np.stack([counts[..., :threshold].sum(-1), counts[..., threshold:].sum(-1)], axis=-1)


def read_populations(data_directory: Path) -> Iterator[Population]:
    """Yield each population that is stored as a table of counts."""
    for path in sorted(data_directory.glob("populations/*")):
        frame, roles = read_dataset(path)
        if "count" in roles:
            ordinal_levels, target = roles["ordered"], roles["target"]
            names = [*frame.columns.drop([target, "count"]), target]
            options: dict[str, Any] = {
                "levels": ordinal_levels,
                "ordered": list(ordinal_levels),
                "numeric": [],
                "bandwidth": 0,
            }
            counts = cs.fit(frame, names, counts="count", **options).table(interval=None)
            ordered = [names.index(name) for name in ordinal_levels]
            yield Population(get_dataset_name(path), counts.count.reshape(counts.shape), ordered)


def read_r_matrix(script: str, frame: pd.DataFrame) -> np.ndarray:
    """Run the R `script` on `frame`, and return the numeric matrix that it prints."""
    return np.loadtxt(io.StringIO(run_rscript(script, frame)), ndmin=2)


def fit_glmer(
    samples: np.ndarray, trend_axes: Sequence[int] = (), max_order: int = 1
) -> tuple[np.ndarray, float]:
    """Return a multilevel logit's tables, and its median time.

    It has a slope for each of `trend_axes`, and a random effect for each combination of up to
    `max_order` variables.
    """
    names = [f"v{axis}" for axis in range(samples.ndim - 2)]
    terms = [f"x{axis}" for axis in trend_axes] + [
        f"(1 | {':'.join(variables)})"
        for order in range(1, max_order + 1)
        for variables in combinations(names, order)
    ]
    axes = np.indices(samples.shape[:-1]).reshape(samples.ndim - 1, -1)
    columns = {"sample": axes[0]} | {f"v{index}": axis for index, axis in enumerate(axes[1:])}
    columns |= {f"x{axis}": zscore(axes[1 + axis]) for axis in trend_axes}
    no, yes = samples.reshape(-1, 2).T
    output = read_r_matrix(
        GLMER_SCRIPT.format(terms=" + ".join(terms)), pd.DataFrame(columns | {"yes": yes, "no": no})
    )
    proportions = output[:, 1:].reshape(samples.shape[:-1])
    return np.stack([1 - proportions, proportions], axis=-1), float(np.median(output[:, 0]))


def evaluate_sample(population: Population, counts: np.ndarray) -> list[float]:
    """Return the interval metrics of one sample of `population`.

    They are, in order: subgroup coverage; the mean width of default and of Wilson intervals;
    coverage of the joint table, of two-way tables and of contrasts; and the covered weight and
    total weight of the empty subgroups.
    """
    truth = population.counts
    weights = population.weights / counts.shape[-1]
    estimate = cs.fit_table(counts, ordered=population.ordered)
    outcome_axis = counts.ndim - 1
    table = estimate.table(outcome_axis, by=list(range(outcome_axis)))
    covered = check_coverage(table, population.proportions)
    sizes = counts.sum(axis=-1, keepdims=True)
    lower, upper = compute_wilson_interval(normalize_outcome(counts), sizes, NORMAL_QUANTILE)
    widths = (table.upper - table.lower).reshape(counts.shape), upper - lower
    empty_weights = weights * (sizes == 0) * np.ones(counts.shape)
    two_way_coverages = []
    for axis in range(outcome_axis):
        two_way_truth = normalize_outcome(sum_to_two_way(truth, axis))
        two_way_table = estimate.table(outcome_axis, by=axis)
        two_way_coverages.append(check_coverage(two_way_table, two_way_truth).mean())
    # Contrast the last outcome between variable 0's two most frequent levels, by variable 1.
    compared_levels = np.argsort(-sum_to_two_way(truth, 0).sum(axis=1))[:2].tolist()
    three_way = truth.sum(axis=tuple(range(2, outcome_axis))) if outcome_axis > 2 else truth
    risks = normalize_outcome(three_way)[..., -1]
    difference = estimate.contrast(
        {outcome_axis: counts.shape[-1] - 1}, between={0: compared_levels}, by=1
    )
    return [
        (weights * covered).sum(),
        *((weights * width).sum() for width in widths),
        np.average(
            check_coverage(estimate.table(), truth / truth.sum()),
            weights=weights * np.ones(truth.shape),
        ),
        np.mean(two_way_coverages),
        check_coverage(difference, risks[compared_levels[0]] - risks[compared_levels[1]]).mean(),
        (empty_weights * covered).sum(),
        empty_weights.sum(),
    ]


def sum_to_two_way(counts: np.ndarray, axis: int) -> np.ndarray:
    """Return the two-way table of `axis` by the outcome."""
    return counts.sum(axis=tuple(other for other in range(counts.ndim - 1) if other != axis))


def measure_coverage(data_directory: Path) -> None:
    """Print the coverage and width of the default intervals in each population."""
    print_header(
        "Population", "n", "Subgroups", "Width / Wilson's", "Joint", "Two-way", "Contrasts",
        "Empty",
    )  # fmt: skip
    for sample_size in SAMPLE_SIZES:
        results = []
        for population in read_populations(data_directory):
            is_large = population.counts.size > MAX_SMALL_TABLE_CELLS
            samples = population.draw_samples(
                sample_size, SAMPLE_COUNT // 6 if is_large else SAMPLE_COUNT
            )
            metrics = [evaluate_sample(population, counts) for counts in samples]
            means = np.mean(metrics, axis=0)
            coverage, width, wilson_width, *other_coverages, empty_covered, empty_total = means
            empty_coverage = empty_covered / empty_total if empty_total > 1e-3 else np.nan
            results.append([coverage, width / wilson_width, *other_coverages, empty_coverage])
            print_row(population.name, sample_size, *format_metrics(results[-1]))
        print_row("Mean", sample_size, *format_metrics(np.nanmean(results, axis=0)))


def format_metrics(metrics: Any) -> list[str]:
    """Return the cells of one coverage row, with NaN left blank."""
    templates = ["{:.1%}", "{:.2f}", *["{:.1%}"] * 4]
    return [
        "" if np.isnan(value) else template.format(value)
        for template, value in zip(templates, metrics, strict=True)
    ]


def measure_multilevel(data_directory: Path) -> None:
    """Print catsmooth's squared error over each glmer model's, with the outcome dichotomized."""
    print_header("Population", "n", *GLMER_MODELS, "Best glmer model")
    for sample_size in SAMPLE_SIZES:
        ratios = []
        for name, counts, ordered in read_populations(data_directory):
            if counts.size > MAX_SMALL_TABLE_CELLS:
                continue
            binary_counts = dichotomize_outcome(counts, counts.shape[-1] // 2)
            population = Population(
                name, binary_counts, [axis for axis in ordered if axis < counts.ndim - 1]
            )
            samples = population.draw_samples(sample_size, SAMPLE_COUNT // 2)
            error = population.compute_error(
                [tabulate_outcome(counts, population.ordered).to_numpy() for counts in samples]
            )
            peer_errors = [
                population.compute_error(
                    fit_glmer(samples, population.ordered if has_trends else [], order)[0]
                )
                for has_trends, order in GLMER_MODELS.values()
            ]
            ratios.append(error / np.array([*peer_errors, min(peer_errors)]))
            print_row(name, sample_size, *(f"{ratio:.2f}" for ratio in ratios[-1]))
        print_row(
            "Geometric mean",
            sample_size,
            *(f"{compute_geometric_mean(column):.2f}" for column in np.transpose(ratios)),
        )


def measure_outlying_cell(_data_directory: Path) -> None:
    """Print the coverage and detection of one subgroup at 6%, among subgroups at 0.5%."""
    print_header("Groups of 200 at 0.5%", "6% covered", "Flagged", "Any flag under the null")
    rng = np.random.default_rng(2027)
    for shape in ((40,), (20, 2), (5, 4, 2)):
        outcomes = []
        for _ in range(10 * SAMPLE_COUNT):
            events = rng.binomial(200, 0.005, shape)
            null_estimate = cs.fit_table(np.stack([200 - events, events], axis=-1))
            events.flat[0] = rng.binomial(200, 0.06)
            estimate = cs.fit_table(np.stack([200 - events, events], axis=-1))
            table = estimate.table(len(shape), by=list(range(len(shape))))
            cell = ", ".join([*(f"{axis}=0" for axis in range(len(shape))), f"{len(shape)}=1"])
            is_flagged = cell in estimate.surprises().cells
            outcomes.append(
                [
                    table.lower[1] <= 0.06 <= table.upper[1],
                    is_flagged,
                    len(null_estimate.surprises()) > 0,
                ]
            )
        print_row(
            " x ".join(map(str, shape)), *(f"{rate:.1%}" for rate in np.mean(outcomes, axis=0))
        )


def measure_clusters(data_directory: Path) -> None:
    """Print the coverage and width of intervals under cluster sampling, against R's survey."""
    schools, roles = read_dataset(data_directory / "populations/california_schools.csv")
    schools["y"] = (schools["awards"] == "Yes").astype(int)
    rng, districts = np.random.default_rng(2027), schools["district"].unique()
    samples = [
        schools[schools["district"].isin(rng.choice(districts, 60, replace=False))]
        for _ in range(5 * SAMPLE_COUNT)
    ]
    levels = {name: sorted(schools[name].unique()) for name in ("type", "meals", "awards")}
    options: dict[str, Any] = {
        "clusters": "district",
        "levels": levels,
        "ordered": list(roles["ordered"]),
    }
    fits = [cs.fit(sample, list(levels), **options) for sample in samples]
    print_header("60 districts", "Coverage", "survey's", "Width / survey's")
    for outcome, level, by in (
        ("awards", "Yes", ["type"]),
        ("awards", "Yes", ["type", "meals"]),
        ("meals", "3", ["type"]),
    ):
        schools["y"] = (schools[outcome] == level).astype(int)
        schools["group"] = schools.groupby(by).ngroup()
        truth = schools.groupby("group")["y"].mean().to_numpy()
        weights = schools["group"].value_counts(normalize=True).sort_index().to_numpy()
        level_index = levels[outcome].index(level)
        tables = [fit.table(outcome, by=by) for fit in fits]
        catsmooth_bounds = np.array([[table.lower, table.upper] for table in tables])
        catsmooth_bounds = catsmooth_bounds.reshape(len(fits), 2, len(truth), -1)
        stacked = pd.concat(
            [schools.loc[rows.index].assign(sample=index) for index, rows in enumerate(samples)]
        )
        survey_bounds = np.tile(np.array([0.0, 1.0])[:, None], (len(fits), 1, len(truth)))
        for sample, group, *bounds in read_r_matrix(SURVEY_SCRIPT, stacked):
            survey_bounds[int(sample), :, int(group)] = bounds
        all_bounds = np.array([catsmooth_bounds[..., level_index], survey_bounds])
        lower, upper = all_bounds[:, :, 0], all_bounds[:, :, 1]
        coverages = ((lower <= truth) & (truth <= upper)).mean(axis=1) @ weights
        widths = (upper - lower).mean(axis=1) @ weights
        name = f"{outcome} by {' and '.join(by)}"
        print_row(
            name, *(f"{coverage:.1%}" for coverage in coverages), f"{widths[0] / widths[1]:.2f}"
        )


def tabulate_outcome(counts: np.ndarray, ordered: list[int]) -> Any:
    """Return the default table of the outcome by all other axes of `counts`."""
    outcome_axis = counts.ndim - 1
    return cs.fit_table(counts, ordered=ordered).table(outcome_axis, by=list(range(outcome_axis)))


def measure_speed(data_directory: Path) -> None:
    """Print the time of a fit with intervals for 1,000 and for 2,400 subgroups."""
    populations = {population.name: population for population in read_populations(data_directory)}
    acs = populations["acs_education"]
    print_header("Job", "catsmooth", "Peer")
    binary_counts = dichotomize_outcome(acs.counts, 3)
    binary_population = Population("", binary_counts[..., :5, :].sum(axis=2), [2])
    binary_samples = binary_population.draw_samples(10_000, 3)
    catsmooth_seconds = measure_seconds(
        lambda: tabulate_outcome(binary_samples[0], binary_population.ordered).lower
    )
    glmer_seconds = fit_glmer(binary_samples)[1]
    print_row(
        "1,000 subgroups: fit and intervals",
        format_duration(catsmooth_seconds),
        f"glmer's fit {format_duration(glmer_seconds)}",
    )
    samples = acs.draw_samples(10_000, 2)
    catsmooth_seconds = measure_seconds(lambda: tabulate_outcome(samples[0], acs.ordered).lower)
    print_row(
        "2,400 subgroups, five outcomes: fit and intervals", format_duration(catsmooth_seconds), ""
    )


PARTS = {
    "coverage": measure_coverage,
    "multilevel": measure_multilevel,
    "planted": measure_outlying_cell,
    "clusters": measure_clusters,
    "speed": measure_speed,
}


def main() -> None:
    data_directory, part_names = parse_data_directory(__doc__, PARTS)
    for name in part_names:
        PARTS[name](data_directory)


if __name__ == "__main__":
    main()
