"""Measure polls, small areas and disease rates on public data, against mixed-model packages.

The peers need Rscript on the PATH with lme4, glmmTMB and mgcv, and PEER_PYTHON with gpboost. Set
PEERS=0 to skip them. SAMPLES and SEED set the number of samples and the random seed.
"""

import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import (
    call_in_new_process,
    call_in_peer_python,
    format_duration,
    get_peak_megabytes,
    is_covered,
    measure_seconds,
    parse_data_directory,
    print_header,
    print_row,
    run_rscript,
    simulate_latent_classes,
    time_call,
)
from rate_peers import fit_gpboost
from scipy.special import expit, xlogy

import catsmooth as cs
from catsmooth.data.schema import Variable
from catsmooth.io.side_information.geometry import find_adjacent_areas, read_polygons

SAMPLE_COUNT = int(os.environ.get("SAMPLES", 10))
SEED = int(os.environ.get("SEED", 2027))
HAS_PEERS = os.environ.get("PEERS") != "0"
DEMOGRAPHICS = ["state", "age", "sex", "college", "race", "income"]
# The levels that count as each outcome's event: the upper ones, for an ordinal outcome.
EVENTS = {"trump": [1], "born_again": [1], "church": [4, 5, 6], "ideology": [4, 5]}
MIN_VOTERS = 300
TREND_TERMS = " + age_score + income_score"
INTERACTION_TERMS = "".join(
    f" + (1 | {first}:{second})" for first, second in combinations(DEMOGRAPHICS, 2)
)
# Each model's terms in addition to the random main effects, and glmer's options.
GLMER_MODELS = {
    "main effects": ("", ""),
    "trends": (TREND_TERMS, ""),
    "interactions": (TREND_TERMS + INTERACTION_TERMS, ", nAGQ = 0"),
}


def fit_in_r(code: str, frame: pd.DataFrame) -> tuple[float, np.ndarray]:
    """Run `code` on `frame`, which R sees as `d`, and return the fit time and the `result` vector.

    The code before the comment `# result` is timed. The code after it must assign `result`.
    """
    fit_code, prediction_code = code.split("# result")
    script = f"""suppressMessages({{library(lme4); library(mgcv)}})
    d <- read.csv(file("stdin"), stringsAsFactors = TRUE)
    elapsed <- system.time(suppressWarnings(suppressMessages({{{fit_code}}})))[["elapsed"]]
    {prediction_code}
    cat(elapsed, result)"""
    values = np.loadtxt(io.StringIO(run_rscript(script, frame)))
    return values[0], values[1:]


def compute_intervals[T: Any](result: T) -> T:
    """Return `result` after evaluating its lazy intervals, so that timings include them."""
    assert len(result.lower)
    return result


def draw_polls(voters: pd.DataFrame, size: int) -> Iterator[pd.DataFrame]:
    """Yield samples that over-represent older, college-educated and white voters."""
    age = voters.age.rank(method="dense") - 3.5
    response = expit(-1 + 0.25 * age + 0.7 * voters.college + 0.5 * (voters.race == "White"))
    rng = np.random.default_rng([SEED, size])
    for _ in range(SAMPLE_COUNT):
        yield voters.iloc[rng.choice(len(voters), size, replace=False, p=response / response.sum())]


def poststratify_glmer(
    poll: pd.DataFrame, census: pd.DataFrame, outcome: str, states: pd.DataFrame | None, model: str
) -> tuple[float, np.ndarray]:
    """Return the time of glmer's fit of one of `GLMER_MODELS`, and its state estimates."""
    cells = (
        poll.assign(yes=poll[outcome].isin(EVENTS[outcome]))
        .groupby(DEMOGRAPHICS)
        .yes.agg(["sum", "size"])
    )
    cells = census.join(cells, on=DEMOGRAPHICS).fillna(0)
    terms = " + ".join(f"(1 | {name})" for name in DEMOGRAPHICS)
    extra_terms, options = GLMER_MODELS[model]
    terms += extra_terms
    if states is not None:
        cells = cells.merge(states, on="state")
        terms += " + (1 | division) + scale(republican_2012)"
    fit_seconds, rates = fit_in_r(
        f"""d$age_score <- c(scale(xtfrm(d$age))); d$income_score <- c(scale(d$income))
        for (name in names(d)[1:6]) d[[name]] <- factor(d[[name]])
        fit <- glmer(cbind(sum, size - sum) ~ {terms}, d[d$size > 0, ], binomial{options})
        # result
        result <- predict(fit, d, type = "response", allow.new.levels = TRUE)""",
        cells,
    )
    totals = cells.assign(yes=rates * cells.people).groupby("state")[["yes", "people"]].sum()
    return fit_seconds, (totals.yes / totals.people).to_numpy()


def poststratify_poll(
    poll: pd.DataFrame, census: pd.DataFrame, outcome: str, states: pd.DataFrame | None
) -> tuple[cs.Estimate, Any]:
    """Return catsmooth's poststratified estimate, and its table of `outcome` by state."""
    covariates = None if states is None else {"state": states}
    estimate = cs.fit(poll[[*DEMOGRAPHICS, outcome]], covariates=covariates)
    estimate = estimate.poststratify(census, counts="people")
    return estimate, compute_intervals(estimate.table({outcome: EVENTS[outcome]}, by="state"))


def measure_polls(data_directory: Path, *, with_covariates: bool = False) -> None:
    """Print the error and coverage of poststratified state estimates, against glmer."""
    voters = pd.read_csv(data_directory / "areas/cces_voters.csv.gz")
    states = pd.read_csv(data_directory / "areas/us_states.csv") if with_covariates else None
    census = voters.groupby(DEMOGRAPHICS).size().rename("people").reset_index()
    is_large = (voters.groupby("state").size() >= MIN_VOTERS).to_numpy()
    print_header(
        "Outcome",
        "n",
        "State RMSE",
        *(f"Squared error / glmer's, {model}" for model in GLMER_MODELS),
        "States covered",
        "Nation covered",
        "Time",
        "Time / glmer's",
    )
    for sample_size in 1500, 5000:
        for outcome, event in EVENTS.items():
            is_event = voters[outcome].isin(event)
            metrics = []
            truth = is_event.groupby(voters.state).mean().to_numpy()
            for poll in draw_polls(voters, sample_size):
                fit_seconds, (estimate, table) = time_call(
                    partial(poststratify_poll, poll, census, outcome, states)
                )
                national_coverage = is_covered(estimate.table({outcome: event}), is_event.mean())[0]
                peer_fits = [
                    poststratify_glmer(poll, census, outcome, states, model)
                    if HAS_PEERS
                    else (np.nan, np.nan)
                    for model in GLMER_MODELS
                ]
                estimates = [table.probability, *(fit[1] for fit in peer_fits)]
                errors = [np.mean(((values - truth) ** 2)[is_large]) for values in estimates]
                state_coverage = is_covered(table, truth)[is_large].mean()
                metrics.append(
                    [state_coverage, national_coverage, fit_seconds, peer_fits[0][0], *errors]
                )
            means = np.mean(metrics, axis=0)
            state_coverage, national_coverage, fit_seconds, peer_seconds = means[:4]
            catsmooth_error, *peer_errors = means[4:]
            print_row(
                outcome,
                sample_size,
                f"{100 * catsmooth_error**0.5:.2f}",
                *(f"{catsmooth_error / peer_error:.2f}" for peer_error in peer_errors),
                f"{state_coverage:.1%}",
                f"{national_coverage:.0%}",
                format_duration(fit_seconds),
                f"{fit_seconds / peer_seconds:.2f}",
            )


def measure_polls_with_covariates(data_directory: Path) -> None:
    """Print the results of `measure_polls` with state-level covariates."""
    measure_polls(data_directory, with_covariates=True)


def measure_flights(data_directory: Path) -> None:
    """Print the error and coverage of delay rates by carrier, destination and hour."""
    flights = pd.read_csv(data_directory / "areas/flight_delays.csv.gz")
    by = ["carrier", "dest", "hour"]
    cells = (
        flights.assign(late=flights.late * flights["count"]).groupby(by)[["late", "count"]].sum()
    )
    truth = (cells.late / cells["count"])[cells["count"] >= 200]
    rng = np.random.default_rng(SEED)
    metrics = []
    levels = {name: sorted(flights[name].unique()) for name in by}

    def tabulate_delays(sample: pd.DataFrame) -> pd.DataFrame:
        return cs.fit(sample, counts="count", levels=levels).table({"late": 1}, by=by).to_pandas()

    for _ in range(SAMPLE_COUNT):
        sample = flights.assign(
            count=rng.multinomial(20_000, flights["count"] / flights["count"].sum())
        )
        fit_seconds, table = time_call(partial(tabulate_delays, sample))
        dtypes = dict(zip(by, [str, str, int], strict=True))
        table = table.astype(dtypes).set_index(by).loc[truth.index]
        metrics.append(
            [
                np.mean((table.probability - truth) ** 2),
                is_covered(table, truth.to_numpy()).mean(),
                np.mean(table.upper - table.lower),
                fit_seconds,
            ]
        )
    squared_error, coverage, width, fit_seconds = np.mean(metrics, axis=0)
    print_header("Flights: RMSE", "Coverage", "Mean width", "Time")
    print_row(
        f"{squared_error**0.5:.4f}", f"{coverage:.1%}", f"{width:.3f}", format_duration(fit_seconds)
    )


def measure_austria(data_directory: Path) -> None:
    """Print the error and coverage of district poverty rates, mean incomes and median incomes."""
    households, districts, sample_sizes = (
        pd.read_csv(data_directory / f"areas/austria_{name}")
        for name in ("households.csv.gz", "districts.csv", "sample_sizes.csv")
    )
    households["poor"] = households.income < 0.6 * households.income.median()
    sample_sizes = sample_sizes.set_index("district").sample_size
    census = households.groupby("district").size().rename("households").reset_index()
    is_sampled = census.district.isin(sample_sizes.index).to_numpy()
    truth = households.groupby("district").mean()
    truth["median"] = households.groupby("district").income.median()
    rng = np.random.default_rng(SEED)
    samples = [
        pd.concat(
            [
                group.sample(min(sample_sizes[name], len(group)), random_state=rng)
                for name, group in households.groupby("district")
                if name in sample_sizes
            ]
        )
        for _ in range(2 * SAMPLE_COUNT)
    ]
    noise = pd.DataFrame(rng.normal(size=(len(districts), 10))).add_prefix("noise")
    print_header(
        "Austria",
        "Covariates",
        "RMSE, sampled",
        "Direct",
        "RMSE, unsampled",
        "Covered, sampled",
        "Covered, unsampled",
    )
    queries = {
        "poor": lambda estimate: estimate.table({"poor": True}, by="district"),
        "income": lambda estimate: estimate.mean("income", by="district"),
        "median": lambda estimate: estimate.quantile("income", by="district"),
    }
    covariate_tables = {
        "districts": districts,
        "districts and 10 of noise": districts.join(noise),
        "none": None,
        "10 of noise": districts[["district"]].join(noise),
    }
    for (name, query), (description, covariates) in product(
        queries.items(), covariate_tables.items()
    ):
        metrics = []
        true_values = truth[name].to_numpy()
        for sample in samples:
            estimate = cs.fit(
                sample, covariates=None if covariates is None else {"district": covariates}
            )
            result = query(estimate.poststratify(census, counts="households"))
            squared_errors = (result.estimate - true_values) ** 2
            covered = is_covered(result, true_values)
            metrics.append(
                [
                    squared_errors[is_sampled].mean(),
                    np.nanmean((result.raw - true_values) ** 2),
                    squared_errors[~is_sampled].mean(),
                    covered[is_sampled].mean(),
                    covered[~is_sampled].mean(),
                ]
            )
        means = np.mean(metrics, axis=0)
        print_row(
            name,
            description,
            *(f"{value:,.4g}" for value in means[:3] ** 0.5 * (100 if name == "poor" else 1)),
            *(f"{value:.1%}" for value in means[3:]),
        )


def split_events(frame: pd.DataFrame, events: str, exposure: str, seed: int) -> pd.DataFrame:
    """Return `frame` thinned to a quarter: training events `y`, `held_out` events, `exposure`."""
    y = np.random.default_rng([SEED, seed]).binomial(frame[events].astype(int), 0.25)
    thinned = frame.assign(y=y, held_out=frame[events] - y, exposure=frame[exposure] / 4)
    return thinned[frame[exposure] > 0]


def compute_deviance(frame: pd.DataFrame, rates: np.ndarray) -> float:
    """Return the mean Poisson deviance of the held-out three quarters of the events."""
    expected = 3 * frame.exposure.to_numpy() * rates
    observed = frame.held_out
    return float(np.mean(2 * (xlogy(observed, observed / expected) - observed + expected)))


def estimate_row_rates(
    frame: pd.DataFrame, by: list[str], **side_information: Any
) -> tuple[float, np.ndarray, float]:
    """Return the time of the rates with their intervals, each row's rate, and the peak memory."""
    data = frame[[*by, "y", "exposure"]]
    fit_seconds, result = time_call(
        lambda: compute_intervals(
            cs.estimate_rates(data, events="y", exposure="exposure", by=by, **side_information)
        )
    )
    rates = result.to_pandas().astype(frame[by].dtypes.to_dict()).set_index(by).estimate
    return fit_seconds, frame.join(rates, on=by).estimate.to_numpy(), get_peak_megabytes()


def compare_rates(
    frame: pd.DataFrame,
    area: str,
    covariates: list[str],
    groups: list[str],
    variants: dict[str, dict[str, Any]],
) -> None:
    """Print the held-out deviance of each side-information variant and of each peer.

    The peers fit a slope for each of `covariates` and a random intercept for each of `groups`.
    """
    catsmooth_times = []
    for name, side_information in variants.items():
        fit_seconds, rates, megabytes = call_in_new_process(
            warm_up_and_estimate_rates, frame, [area, "year"], side_information
        )
        print_row(
            f"catsmooth, {name}",
            f"{compute_deviance(frame, rates):.4f}",
            format_duration(fit_seconds),
            f"{megabytes:,.0f} MB",
        )
        catsmooth_times.append(fit_seconds)
    if not HAS_PEERS:
        return
    terms = " + ".join(
        ["offset(log(exposure))", *covariates, *(f"(1 | {name})" for name in groups)]
    )
    prediction = '\n# result\nresult <- predict(fit, type = "response") / d$exposure'
    peers = {
        "glmer, nAGQ = 0": lambda: fit_in_r(
            f"fit <- glmer(y ~ {terms}, d, poisson, nAGQ = 0){prediction}", frame
        ),
        "glmmTMB": lambda: fit_in_r(
            f"fit <- glmmTMB::glmmTMB(y ~ {terms}, d, poisson){prediction}", frame
        ),
        "GPBoost": lambda: call_in_peer_python(
            fit_gpboost,
            *(frame[names].to_numpy() for names in ("y", "exposure", covariates, groups)),
        ),
    }
    for name, fit in peers.items():
        fit_seconds, rates = fit()
        print_row(
            name,
            f"{compute_deviance(frame, rates):.4f}",
            f"{format_duration(fit_seconds)}: {fit_seconds / catsmooth_times[0]:.1f}x",
            "",
        )


def warm_up_and_estimate_rates(
    frame: pd.DataFrame, by: list[str], side_information: dict[str, Any]
) -> Any:
    """Return the result of `estimate_row_rates` after an untimed call on 50 rows."""
    estimate_row_rates(frame[:50], by)  # Imports are not timed, as for the peers.
    return estimate_row_rates(frame, by, **side_information)


def measure_murders(data_directory: Path) -> None:
    """Print the held-out deviance of US county murder rates, with and without covariates."""
    counties = pd.read_csv(data_directory / "areas/county_covariates.csv.gz")
    frame = split_events(
        pd.read_csv(data_directory / "areas/county_murders.csv.gz"), "murders", "population", 0
    )
    covariate_names = list(counties.columns[2:])
    log_covariates = np.log1p(counties[covariate_names].fillna(counties[covariate_names].median()))
    frame = frame.merge(
        counties[["county", "state"]].join(
            (log_covariates - log_covariates.mean()) / log_covariates.std()
        ),
        on="county",
    )
    print_header("County murders", "Held-out deviance", "Time", "Memory")
    variants = {"with covariates": {"covariates": {"county": counties}}, "without": {}}
    frame["cell"] = np.arange(len(frame))
    compare_rates(frame, "county", covariate_names, ["county", "state", "year", "cell"], variants)


def shuffle_neighbors(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return the adjacency `pairs` with the area labels permuted, as a negative control."""
    areas = np.unique(pairs)
    shuffled = np.random.default_rng(SEED).permutation(areas)
    return pairs.map(dict(zip(areas, shuffled, strict=True)).get)


def measure_spain(data_directory: Path) -> None:
    """Print the held-out deviance of Spanish lung cancer rates, with and without neighbors."""
    frame = split_events(
        pd.read_csv(data_directory / "areas/spain_lung_cancer.csv.gz", dtype={"municipality": str}),
        "deaths",
        "expected",
        0,
    )
    pairs = pd.read_csv(data_directory / "areas/spain_neighbors.csv.gz", dtype=str)
    print_header("Spain", "Held-out deviance", "Time", "Memory")
    variants = {
        "with neighbors": {"neighbors": {"municipality": pairs}},
        "without": {},
        "with shuffled neighbors": {"neighbors": {"municipality": shuffle_neighbors(pairs)}},
    }
    compare_rates(frame, "municipality", [], ["municipality", "year"], variants)


def measure_maps(data_directory: Path) -> None:
    """Print the held-out deviance of two disease maps, against mgcv's Markov random field."""
    print_header(
        "Held-out deviance",
        "With neighbors",
        "mgcv's field",
        "Without neighbors",
        "Shuffled neighbors",
    )
    for name, file_name, exposure, strata in (
        ("scotland", "scotland_lip_cancer.csv", "expected", []),
        ("pennsylvania", "pennsylvania_lung_cancer.csv", "population", ["race", "gender", "age"]),
    ):
        data = pd.read_csv(data_directory / "areas" / file_name)
        deviances = []
        polygons = read_polygons(
            data_directory / f"areas/{name}.geojson",
            Variable("county", tuple(data.county.unique())),
        )
        pairs = pd.DataFrame(
            np.array(polygons.keys)[find_adjacent_areas(polygons)], columns=["county", "neighbor"]
        )
        r_counties, r_neighbors = (
            ", ".join(f'"{key}"' for key in pairs[column]) for column in pairs
        )
        mgcv_code = f"""areas <- levels(d$county)
        a <- match(c({r_counties}), areas); b <- match(c({r_neighbors}), areas)
        penalty <- matrix(0, length(areas), length(areas), dimnames = list(areas, areas))
        penalty[cbind(c(a, b), c(b, a))] <- -1; diag(penalty) <- pmax(-rowSums(penalty), 1)
        fit <- gam(y ~ {" + ".join(["offset(log(exposure))", *strata])} +
            s(county, bs = "mrf", xt = list(penalty = penalty)), poisson, d, method = "REML")
        # result
        result <- fitted(fit) / d$exposure"""
        for seed in range(2 * SAMPLE_COUNT):
            frame = split_events(data, "cases", exposure, seed)
            variants = [
                {"neighbors": {"county": pairs}},
                {},
                {"neighbors": {"county": shuffle_neighbors(pairs)}},
            ]
            rates = [
                estimate_row_rates(frame, ["county", *strata], **variant)[1] for variant in variants
            ]
            rates.insert(1, fit_in_r(mgcv_code, frame)[1] if HAS_PEERS else np.nan * rates[0])
            deviances.append([compute_deviance(frame, method_rates) for method_rates in rates])
        print_row(name, *(f"{value:.4f}" for value in np.mean(deviances, axis=0)))


def tabulate_many_areas() -> tuple[float, float]:
    """Return the seconds and peak MB of a 108,000-subgroup table from a million rows."""
    rng, row_count = np.random.default_rng(SEED), 10**6
    area, age, sex = (
        rng.integers(count, size=row_count, dtype=np.int16) for count in (3000, 18, 2)
    )
    y = rng.random(row_count) < expit(rng.normal(0, 0.3, 3000)[area] + 0.1 * age - 1.5 + 0.3 * sex)
    labels = [f"area {index}" for index in range(3000)]
    data = pd.DataFrame(
        {"area": pd.Categorical.from_codes(area, labels), "age": age, "sex": sex, "y": y}
    )
    by = ["area", "age", "sex"]
    fit_seconds, _ = time_call(lambda: compute_intervals(cs.fit(data).table("y", by=by)))
    return fit_seconds, get_peak_megabytes()


def measure_scale(_: Path) -> None:
    """Print the time of a table with many areas, and of the command line against pandas."""
    print_header("Job", "Time", "Peer")
    fit_seconds, megabytes = call_in_new_process(tabulate_many_areas)
    print_row(
        "3,000 areas x 18 ages x 2 sexes, n = 1e6, with intervals",
        f"{format_duration(fit_seconds)}, {megabytes:,.0f} MB",
        "",
    )
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/survey.csv"
        survey = pd.DataFrame(simulate_latent_classes(40_000, [5] * 30)).map("abcde".__getitem__)
        survey.add_prefix("q").to_csv(path, index=False)
        commands = (
            [sys.executable, "-m", "catsmooth", "smooth", path, "--table", "q0", "--by", "q1,q2"],
            [
                sys.executable,
                "-c",
                f"import pandas; print(pandas.read_csv({path!r})"
                ".groupby(['q1', 'q2']).q0.value_counts(normalize=True))",
            ],
        )
        catsmooth_seconds, pandas_seconds = (
            measure_seconds(
                partial(subprocess.run, command, capture_output=True, check=True), min_runs=5
            )
            for command in commands
        )
    print_row(
        "40,000 x 30 file to a printed table",
        format_duration(catsmooth_seconds),
        f"pandas {format_duration(pandas_seconds)}: {catsmooth_seconds / pandas_seconds:.2f}x "
        "its time",
    )


PARTS = {
    "polls": measure_polls,
    "polls_with_covariates": measure_polls_with_covariates,
    "flights": measure_flights,
    "austria": measure_austria,
    "murders": measure_murders,
    "spain": measure_spain,
    "maps": measure_maps,
    "scale": measure_scale,
}


def main() -> None:
    data_directory, part_names = parse_data_directory(__doc__, PARTS)
    for name in part_names:
        PARTS[name](data_directory)


if __name__ == "__main__":
    main()
