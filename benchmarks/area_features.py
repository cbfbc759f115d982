"""Time small-area estimation, rates and publishing through every interface, at three sizes.

The size is the number of areas, which lie on a grid. The survey has 20 respondents per area.
"""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from interfaces import Job, Namespaces, print_timings

import catsmooth as cs

AREA_COUNTS = (30, 300, 3_000)
AGE_GROUPS = ["18-29", "30-44", "45-64", "65+"]
YEARS = range(2015, 2025)

FIT_POLL_CODE = (
    "cs.fit(poll, weights='weight', multiple_response=dict(media=';'), covariates=covariates)"
)
POLL_FLAGS = "poll.csv --weight weight --multiple-response 'media=;'"
RATES_CODE = "cs.estimate_rates(deaths, events='deaths', exposure='people', "
RATE_COMMAND = "estimate-rates deaths.csv --events deaths --exposure people "
NEIGHBORS_OPTION = "neighbors=dict(area='map.geojson')"
JOBS = {
    "table by area": Job(
        FIT_POLL_CODE + ".table(dict(vote='yes'), by='area').upper",
        command=f"smooth {POLL_FLAGS} --covariates area=areas.csv --table vote=yes --by area",
    ),
    "MRP": Job(
        FIT_POLL_CODE + ".poststratify(census).table(dict(vote='yes'), by='area').upper",
        command=f"smooth {POLL_FLAGS} --covariates area=areas.csv --census census.csv "
        "--table vote=yes --by area",
    ),
    "five-point scale by area and age": Job(
        "estimate.table('rating', by=['area', 'age']).upper",
        command="table model rating --by area,age",
    ),
    "mean": Job("estimate.mean('income', by='area').upper", command="mean model income --by area"),
    "quantile": Job(
        "estimate.quantile('income', q=0.5, by='area').upper",
        command="quantile model income --q 0.5 --by area",
    ),
    "total by region": Job(
        "estimate.estimate_total(dict(vote='yes'), by='region').upper",
        command="estimate-total model vote=yes --by region",
    ),
    "standardized table": Job(
        "estimate.table(dict(vote='yes'), by='area', standardize='age').upper",
        command="table model vote=yes --by area --standardize age",
    ),
    "multiple response": Job(
        "estimate.table('media', by='area').upper", command="table model media --by area"
    ),
    "tab book": Job(
        FIT_POLL_CODE
        + ".build_tab_book(['vote', 'rating', 'income', 'media'], banner=['age', 'sex'])"
        ".to_excel('book.xlsx')",
        command=f"tab-book {POLL_FLAGS} --questions vote,rating,income,media --banner age,sex "
        "-o book.xlsx",
    ),
    "Fay-Herriot": Job(
        "cs.smooth_estimates(published, estimate='value', standard_error='se', by='area', "
        "covariates=covariates).upper",
        command="smooth-estimates published.csv --estimate value --standard-error se --by area "
        "--covariates area=areas.csv",
    ),
    "standardized rates with neighbors": Job(
        RATES_CODE + f"by='area', standardize='age', {NEIGHBORS_OPTION}).upper",
        command=RATE_COMMAND + "--by area --standardize age --neighbors area=map.geojson",
    ),
    "rates by year with coordinates": Job(
        RATES_CODE + "by=['area', 'year'], coordinates=dict(area=centers)).upper",
        command=RATE_COMMAND + "--by area,year --coordinates area=centers.csv",
    ),
    "plot": Job(
        RATES_CODE + "by='area').plot().savefig('plot.png')",
        command=RATE_COMMAND + "--by area --plot plot.png",
    ),
    "map": Job(
        RATES_CODE + "by='area').plot_map('map.geojson').savefig('map.png')",
        command=RATE_COMMAND + "--by area --geometry map.geojson --map map.png",
    ),
    "report": Job(
        RATES_CODE + "by='area').report('report.html')",
        command=RATE_COMMAND + "--by area --report report.html",
    ),
}


def write_map(centers: pd.DataFrame) -> None:
    """Write a unit square for each area as GeoJSON."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    features = [
        {
            "type": "Feature",
            "properties": {"area": area},
            "geometry": {"type": "Polygon", "coordinates": [np.add(corners, (x, y)).tolist()]},
        }
        for area, x, y in centers.itertuples(index=False)
    ]
    Path("map.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def simulate_tables(area_count: int) -> dict[str, pd.DataFrame]:
    """Return a poll, a census, deaths, published estimates and side information by area."""
    rng = np.random.default_rng(31)
    area_names = np.array([f"A{index:04}" for index in range(area_count)])
    x, y = np.divmod(np.arange(area_count), math.isqrt(area_count))
    deprivation = rng.normal(size=area_count)
    effect = 0.3 * deprivation + 0.2 * np.sin(x / 3) + rng.normal(0, 0.15, area_count)
    regions = [f"R{index}" for index in 6 * np.arange(area_count) // area_count]

    row_count = 20 * area_count
    area, age = rng.integers(area_count, size=row_count), rng.integers(4, size=row_count)
    predictor = effect[area] + 0.2 * age
    poll = {
        "area": area_names[area],
        "age": np.take(AGE_GROUPS, age),
        "sex": rng.choice(["female", "male"], row_count),
        "vote": np.where(predictor + rng.logistic(size=row_count) > 0, "yes", "no"),
        "rating": 1 + np.digitize(predictor + rng.normal(size=row_count), [-1, 0, 0.7, 1.5]),
        "income": rng.lognormal(10 + predictor / 3, 0.6).round(2),
        "media": rng.choice(["tv", "tv;web", "web", "radio;tv", "radio;web"], row_count),
        "weight": rng.gamma(5, 40, row_count),
    }
    census = pd.MultiIndex.from_product(
        [area_names, AGE_GROUPS, ["female", "male"]], names=["area", "age", "sex"]
    ).to_frame(index=False)
    deaths = pd.MultiIndex.from_product(
        [area_names, AGE_GROUPS, YEARS], names=["area", "age", "year"]
    ).to_frame(index=False)
    deaths["people"] = rng.lognormal(7, 1, len(deaths)).round() + 1
    rates = 0.002 * np.exp(effect.repeat(len(deaths) // area_count))
    standard_errors = rng.uniform(0.1, 0.5, area_count)
    return {
        "poll": pd.DataFrame(poll),
        "census": census.assign(count=rng.integers(50, 1000, len(census))),
        "deaths": deaths.assign(deaths=rng.poisson(rates * deaths["people"])),
        "published": pd.DataFrame(
            {
                "area": area_names,
                "value": rng.normal(effect, standard_errors),
                "se": standard_errors,
            }
        ),
        "areas": pd.DataFrame({"area": area_names, "deprivation": deprivation, "region": regions}),
        "centers": pd.DataFrame({"area": area_names, "x": x, "y": y}),
    }


def prepare_inputs(area_count: int) -> Namespaces:
    """Write the jobs' files, and return their variables. The numpy tables are dicts of arrays."""
    tables = simulate_tables(area_count)
    write_map(tables["centers"])
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    converters: dict[str, Callable[[pd.DataFrame], object]] = {
        "numpy": lambda table: {name: np.array(table[name].tolist()) for name in table},
        "pandas": lambda table: table,
        "polars": pl.from_pandas,
    }
    namespaces: Namespaces = {}
    for frame_type, convert in converters.items():
        frames = {name: convert(table) for name, table in tables.items()}
        namespaces[frame_type] = frames | {"cs": cs, "covariates": {"area": frames["areas"]}}
    eval(FIT_POLL_CODE, namespaces["pandas"]).save("model")
    for frame_type in converters:
        Path(frame_type).symlink_to("model")
    return namespaces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    jobs = {name: JOBS[name] for name in parser.parse_args().jobs}
    print_timings("areas", jobs, AREA_COUNTS, prepare_inputs)


if __name__ == "__main__":
    main()
