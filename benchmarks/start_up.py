"""Time small jobs: a `catsmooth smooth` process, and a hyperparameter tuner's repeated fits."""

import argparse
import subprocess
import tempfile
import venv
from functools import partial
from pathlib import Path

from common import (
    format_duration,
    measure_seconds,
    print_header,
    print_row,
    simulate_latent_classes,
)

import catsmooth as cs

PROJECT_DIRECTORY = Path(__file__).parents[1]
run_command = partial(subprocess.run, check=True, capture_output=True)


def run_tuner_step(rows: object) -> None:
    """Fit `rows`, draw 64 candidates and score them, as one iteration of a tuner does."""
    estimate = cs.fit(rows, bandwidth="shared")
    estimate.logpmf(estimate.sample(64))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environment", help="a new virtual environment with catsmooth and pandas")
    existing_environment = parser.parse_args().environment
    print_header("Job", "Time")
    for level_counts in ([2] * 10, [2, 3, 4, 5, 2, 3, 4, 5, 2, 3]):
        step_seconds = measure_seconds(
            partial(run_tuner_step, simulate_latent_classes(50, level_counts))
        )
        print_row(
            f"Fit 50 x 10 (up to {max(level_counts)} levels), draw 64 and score them",
            format_duration(step_seconds),
        )
    with tempfile.TemporaryDirectory() as temporary_directory:
        environment = existing_environment or temporary_directory
        if existing_environment is None:
            venv.create(environment, with_pip=True)
            run_command([Path(environment, "bin/pip"), "install", PROJECT_DIRECTORY, "pandas"])
        run_smooth = partial(
            run_command,
            [
                Path(environment, "bin/catsmooth"),
                "smooth",
                PROJECT_DIRECTORY / "examples/survey.csv",
            ],
        )
        print_row(
            "`catsmooth smooth`, first run after `pip install`",
            format_duration(measure_seconds(run_smooth, budget=1e-9, warm_up=False)),
        )
        print_row(
            "`catsmooth smooth`, later runs", format_duration(measure_seconds(run_smooth, budget=3))
        )
        run_imports = partial(
            run_command,
            [Path(environment, "bin/python"), "-c", "import pandas, sklearn.naive_bayes"],
        )
        print_row(
            '`python -c "import pandas, sklearn.naive_bayes"`',
            format_duration(measure_seconds(run_imports, budget=4)),
        )


if __name__ == "__main__":
    main()
