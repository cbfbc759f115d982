"""Write the synthetic example files: `python examples/make_data.py [OUTPUT_DIRECTORY]`."""

import csv
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

REGIONS = np.array(["north", "south", "east", "west"])
AGES = np.array(["18-29", "30-44", "45-59", "60+"])
ANSWERS = np.array(["no", "yes"])

# Each symptom's probability under a cold, influenza and hay fever.
DIAGNOSES = np.array(["cold", "influenza", "hay fever"])
SYMPTOMS = {
    "fever": (0.25, 0.80, 0.05),
    "chills": (0.15, 0.65, 0.05),
    "headache": (0.35, 0.70, 0.30),
    "muscle_ache": (0.20, 0.70, 0.10),
    "fatigue": (0.45, 0.80, 0.35),
    "dry_cough": (0.35, 0.65, 0.25),
    "wet_cough": (0.45, 0.30, 0.10),
    "sore_throat": (0.70, 0.45, 0.20),
    "hoarseness": (0.40, 0.25, 0.15),
    "runny_nose": (0.75, 0.35, 0.75),
    "blocked_nose": (0.65, 0.30, 0.60),
    "sneezing": (0.60, 0.20, 0.85),
    "itchy_eyes": (0.10, 0.05, 0.75),
    "watery_eyes": (0.25, 0.15, 0.65),
    "wheezing": (0.10, 0.15, 0.30),
    "nausea": (0.05, 0.30, 0.05),
    "poor_appetite": (0.25, 0.60, 0.10),
}


def simulate_survey(row_count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return a survey where satisfaction depends on age and region, and renewal on satisfaction."""
    region = rng.choice(4, row_count, p=[0.38, 0.30, 0.22, 0.10])
    age = rng.choice(4, row_count, p=[0.22, 0.34, 0.28, 0.16])
    latent_satisfaction = (
        np.array([0.5, -0.5, 0.1, -0.2])[region] + 0.45 * (age - 1.5) + rng.normal(size=row_count)
    )
    satisfaction = 1 + np.digitize(latent_satisfaction, [-1.5, -0.6, 0.3, 1.2])
    renews = rng.logistic(size=row_count) < 1.2 * (satisfaction - 2.8)
    return {
        "region": REGIONS[region],
        "age": AGES[age],
        "satisfaction": satisfaction,
        "renews": ANSWERS[renews.astype(int)],
    }


def simulate_weighted_survey(row_count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return a survey with larger weights for the young and the west, and 3% missing answers."""
    columns = simulate_survey(row_count, rng)
    weight = np.where(columns["age"] == AGES[0], 1.6, 0.9)
    weight *= np.where(columns["region"] == "west", 1.8, 1.0) * rng.lognormal(0, 0.2, row_count)
    for name in ("satisfaction", "renews"):
        columns[name] = np.where(rng.random(row_count) < 0.03, "", columns[name].astype(str))
    return columns | {"weight": weight.round(2)}


def simulate_patients(row_count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return diagnoses and symptoms, which are correlated through a latent severity."""
    diagnosis = rng.choice(3, row_count, p=[0.45, 0.30, 0.25])
    severity = rng.normal(0, 0.8, row_count)
    columns = {}
    for name, probabilities in SYMPTOMS.items():
        probability = np.array(probabilities)[diagnosis]
        is_present = (
            rng.logistic(size=row_count) < np.log(probability / (1 - probability)) + severity
        )
        columns[name] = ANSWERS[is_present.astype(int)]
    return columns | {"diagnosis": DIAGNOSES[diagnosis]}


def simulate_flats(row_count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return flats whose rent per unit area depends on the region and the distance."""
    region, area = rng.choice(4, row_count), rng.lognormal(4.1, 0.35, row_count).round(1)
    distance, balcony = rng.gamma(2, 2.5, row_count).round(1), rng.random(row_count) < 0.4
    rate = np.array([14, 10, 12, 9])[region] + 5 * np.exp(-distance / 3)
    rent = (150 + rate * area + 60 * balcony) * rng.lognormal(0, 0.08, row_count)
    return {
        "region": REGIONS[region],
        "area": area,
        "distance": distance,
        "balcony": ANSWERS[balcony.astype(int)],
        "rent": rent.round().astype(int),
    }


def build_census() -> dict[str, Any]:
    """Return the totals of the clustered survey's population, which is younger than the sample."""
    people = 200_000 * np.outer([0.34, 0.28, 0.22, 0.16], [0.32, 0.30, 0.22, 0.16])
    return {
        "region": np.repeat(REGIONS, 4),
        "age": np.tile(AGES, 4),
        "people": people.ravel().round().astype(int),
    }


def simulate_clustered_survey(
    town_count: int, rows_per_town: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Return a stratified survey with town effects, few young respondents and missing values."""
    town = np.repeat(np.arange(town_count), rows_per_town)
    region, is_rural, row_count = town % 4, town >= 0.6 * town_count, len(town)
    age = rng.choice(4, row_count, p=[0.14, 0.28, 0.30, 0.28])
    latent_satisfaction = np.array([0.5, -0.5, 0.1, -0.2])[region] + 0.45 * (age - 1.5)
    latent_satisfaction += rng.normal(0, 0.3, town_count)[town] + rng.normal(size=row_count)
    satisfaction = 1 + np.digitize(latent_satisfaction, [-1.5, -0.6, 0.3, 1.2])
    renews = rng.logistic(size=row_count) < 1.2 * (satisfaction - 2.8)
    return {
        "region": REGIONS[region],
        "age": AGES[age],
        "satisfaction": satisfaction,
        "renews": np.where(rng.random(row_count) < 0.03, "", ANSWERS[renews.astype(int)]),
        "stratum": np.where(is_rural, "rural", "urban"),
        "town": town + 1,
        "weight": (np.where(is_rural, 0.7, 1.2) * rng.lognormal(0, 0.2, row_count)).round(2),
    }


def write_csv(path: Path, columns: Mapping[str, Any]) -> None:
    """Write `columns` to `path` as CSV with a header row."""
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = zip(*columns.values(), strict=True)
        csv.writer(file, lineterminator="\n").writerows([list(columns), *rows])


def main(output_directory: Path) -> None:
    rng = np.random.default_rng(0)
    write_csv(output_directory / "survey.csv", simulate_survey(150, rng))
    write_csv(output_directory / "survey_weighted.csv", simulate_weighted_survey(200, rng))
    write_csv(output_directory / "symptoms.csv", simulate_patients(120, rng))
    write_csv(output_directory / "new_patients.csv", simulate_patients(12, rng))
    write_csv(output_directory / "flats.csv", simulate_flats(200, rng))
    write_csv(output_directory / "new_flats.csv", simulate_flats(8, rng))
    write_csv(output_directory / "survey_clustered.csv", simulate_clustered_survey(60, 10, rng))
    write_csv(output_directory / "census.csv", build_census())


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
