"""Write the synthetic files for the guides on areas: `python make_area_data.py`."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from make_data import write_csv
from make_publishing_data import GRID_COLUMNS, GRID_ROWS

DISTRICT_COUNT = GRID_COLUMNS * GRID_ROWS
DISTRICTS = np.array([f"D{index + 1:02}" for index in range(DISTRICT_COUNT)])
AGES = np.array(["18-39", "40-64", "65+"])
UNSAMPLED_COUNT = 4

type Columns = dict[str, Any]


def simulate_poll(
    deprivation: np.ndarray, people: np.ndarray, rng: np.random.Generator
) -> tuple[Columns, Columns]:
    """Return a poll that over-represents older people and graduates, and its census."""
    district, age, degree = np.indices((DISTRICT_COUNT, len(AGES), 2)).reshape(3, -1)
    proportions = rng.dirichlet([26, 16, 26, 12, 16, 4], DISTRICT_COUNT).ravel()
    counts = np.rint(people[district] * proportions).astype(int)
    cells = {
        "district": DISTRICTS[district],
        "age": AGES[age],
        "degree": np.array(["no", "yes"])[degree],
    }
    response = counts * (1 + age) * (1 + degree)
    sampled = rng.choice(len(counts), 900, p=response / response.sum())
    effects = 0.5 * deprivation + rng.normal(0, 0.15, DISTRICT_COUNT)
    logits = 0.6 + effects[district] - 0.6 * age - 0.5 * degree
    supports = rng.logistic(size=len(sampled)) < logits[sampled]
    poll = {name: column[sampled] for name, column in cells.items()}
    return poll | {"supports": np.where(supports, "yes", "no")}, cells | {"people": counts}


def simulate_households(
    deprivation: np.ndarray, households: np.ndarray, rng: np.random.Generator
) -> tuple[Columns, Columns]:
    """Return a simple random sample of most districts, and its direct estimates of income."""
    sampled = np.sort(rng.permutation(DISTRICT_COUNT)[UNSAMPLED_COUNT:])
    sizes = rng.integers(6, 25, len(sampled))
    district = sampled.repeat(sizes)
    effects = -0.2 * deprivation + rng.normal(0, 0.06, DISTRICT_COUNT)
    income = rng.lognormal(10.3 + effects[district], 0.5).round(2)
    survey = {
        "district": DISTRICTS[district],
        "income": income,
        "poor": np.where(income < 18_000, "yes", "no"),
        "households": households[district],
    }
    groups = np.split(income, sizes.cumsum()[:-1])
    direct = {
        "district": DISTRICTS[sampled],
        "income": [round(group.mean()) for group in groups],
        "se": [round(group.std(ddof=1) / np.sqrt(len(group))) for group in groups],
    }
    return survey, direct


def simulate_deaths(
    deprivation: np.ndarray, people: np.ndarray, rng: np.random.Generator
) -> Columns:
    """Return deaths whose rate rises with age and deprivation, in districts of unequal ages."""
    district, age = np.indices((DISTRICT_COUNT, len(AGES))).reshape(2, -1)
    exposure = np.rint(people[district] * rng.dirichlet([8, 8, 4], DISTRICT_COUNT).ravel())
    rates = np.array([2e-4, 1e-3, 5e-3])[age] * np.exp(0.25 * deprivation[district])
    return {
        "district": DISTRICTS[district],
        "age": AGES[age],
        "deaths": rng.poisson(rates * exposure),
        "person_years": exposure.astype(int),
    }


def main(output_directory: Path) -> None:
    rng = np.random.default_rng(0)
    x, y = np.divmod(np.arange(DISTRICT_COUNT), GRID_ROWS)
    deprivation = (0.3 * (x - x.mean()) + rng.normal(0, 0.7, DISTRICT_COUNT)).round(2)
    people = rng.lognormal(9, 0.6, DISTRICT_COUNT).astype(int)
    households = people * 2 // 5
    poll, census = simulate_poll(deprivation, people, rng)
    survey, direct = simulate_households(deprivation, households, rng)
    regions = np.array(["west", "midwest", "mideast", "east"])[x // 2]
    files: dict[str, Columns] = {
        "districts": {"district": DISTRICTS, "region": regions, "deprivation": deprivation},
        "district_centers": {"district": DISTRICTS, "x": 1000 * x + 500, "y": 1000 * y + 500},
        "poll": poll,
        "poll_census": census,
        "households": survey,
        "household_census": {"district": DISTRICTS, "count": households},
        "district_incomes": direct,
        "district_deaths": simulate_deaths(deprivation, people, rng),
    }
    for name, columns in files.items():
        write_csv(output_directory / f"{name}.csv", columns)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
