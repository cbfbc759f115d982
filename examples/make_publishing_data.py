"""Write the synthetic files for tab books, plots and maps: `python make_publishing_data.py`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from make_data import write_csv

GRID_COLUMNS, GRID_ROWS = 8, 5
YEARS = np.arange(2016, 2026)


def simulate_customers(row_count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return a weighted customer survey with a rating and a multiple-response column."""
    age = rng.integers(4, size=row_count)
    region = rng.choice(4, row_count, p=[0.4, 0.3, 0.25, 0.05])
    rating = np.clip(
        np.rint(2.8 + 0.3 * age - 0.4 * (region == 1) + rng.normal(size=row_count)), 1, 5
    )
    rates = {
        "print": 0.1 + 0.12 * age,
        "radio": 0.35,
        "tv": 0.4 + 0.1 * age,
        "web": 0.9 - 0.17 * age,
    }
    is_selected = np.column_stack([rng.random(row_count) < rate for rate in rates.values()])
    return {
        "region": np.array(["north", "south", "east", "west"])[region],
        "age": np.array(["18-29", "30-44", "45-59", "60+"])[age],
        "rating": rating.astype(int),
        "renews": np.where(rng.random(row_count) < 0.15 * rating + 0.1, "yes", "no"),
        "media": [";".join(np.array(list(rates))[row]) or "none" for row in is_selected],
        "weight": rng.lognormal(0, 0.35, row_count).round(2),
    }


def build_districts(rng: np.random.Generator) -> dict[str, Any]:
    """Return a GeoJSON grid of quadrilaterals whose corners are jittered."""
    corners = np.stack(np.mgrid[: GRID_COLUMNS + 1, : GRID_ROWS + 1], axis=-1)
    corners = (1000 * (corners + rng.uniform(-0.3, 0.3, corners.shape))).round().astype(int)
    steps = (0, 0), (1, 0), (1, 1), (0, 1), (0, 0)
    features = [
        {
            "type": "Feature",
            "properties": {"district": f"D{index + 1:02}"},
            "geometry": {
                "type": "Polygon",
                "coordinates": [[corners[x + dx, y + dy].tolist() for dx, dy in steps]],
            },
        }
        for index, (x, y) in enumerate(np.ndindex(GRID_COLUMNS, GRID_ROWS))
    ]
    return {"type": "FeatureCollection", "features": features}


def simulate_cases(rng: np.random.Generator) -> dict[str, Any]:
    """Return yearly cases whose rate rises toward the east and falls over time."""
    district, year = np.mgrid[: GRID_COLUMNS * GRID_ROWS, : len(YEARS)].reshape(2, -1)
    people = rng.lognormal(8.3, 0.9, district.max() + 1).astype(int)[district]
    rate = 6e-4 * np.exp(0.12 * (district // GRID_ROWS) - 0.04 * year)
    return {
        "district": [f"D{index + 1:02}" for index in district],
        "year": YEARS[year],
        "cases": rng.poisson(rate * people),
        "people": people,
    }


def main(output_directory: Path) -> None:
    rng = np.random.default_rng(0)
    write_csv(output_directory / "customers.csv", simulate_customers(800, rng))
    write_csv(output_directory / "district_years.csv", simulate_cases(rng))
    text = json.dumps(build_districts(rng), separators=(",", ":"))
    (output_directory / "district_map.geojson").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
