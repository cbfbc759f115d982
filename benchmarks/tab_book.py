"""Measure a tab book's speed, and the rate at which its significance letters appear."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from common import format_duration, parse_part_names, print_header, print_row, time_wall_and_cpu

import catsmooth as cs

BANNER_SIZES = {"sex": 2, "education": 3, "region": 4, "age": 5, "income": 6, "segment": 8}
ANSWER_COUNTS = 5, 2, 5, 7


def simulate_survey(
    respondent_count: int, question_count: int, effect: float, seed: int
) -> dict[str, Any]:
    """Return weighted respondents. `effect` is the standard deviation of each level's shift."""
    rng = np.random.default_rng(seed)
    banner = {
        name: rng.choice(level_count, respondent_count, p=rng.dirichlet(np.full(level_count, 5)))
        for name, level_count in BANNER_SIZES.items()
    }
    data: dict[str, Any] = {
        name: np.char.add(name, codes.astype(str)) for name, codes in banner.items()
    }
    for index in range(question_count):
        latent = rng.normal(rng.normal(0, 0.5), 1, respondent_count)
        for name, codes in banner.items():
            latent += rng.normal(0, effect, BANNER_SIZES[name])[codes]
        thresholds = np.linspace(-2, 2, ANSWER_COUNTS[index % len(ANSWER_COUNTS)] + 1)[1:-1]
        data[f"q{index + 1}"] = np.searchsorted(thresholds, latent) + 1
    return data | {"weight": rng.lognormal(0, 0.4, respondent_count)}


def time_step(name: str, step: Callable[[], Any]) -> Any:
    """Print the step's wall time and this process's CPU time, and return its result."""
    wall_seconds, cpu_seconds, result = time_wall_and_cpu(step)
    print_row(name, format_duration(wall_seconds), format_duration(cpu_seconds))
    return result


def measure_speed() -> None:
    """Print the time of each step from a fit to an exported tab book of 100 questions."""
    data = simulate_survey(5000, 100, 0.1, 0)
    print_header("100 questions, 6 banner variables, 5,000 respondents", "Wall time", "CPU time")
    estimate = time_step("fit", partial(cs.fit, data, weights="weight"))
    build = partial(estimate.build_tab_book, banner=list(BANNER_SIZES))
    book = time_step("build_tab_book", build)
    with tempfile.TemporaryDirectory() as directory:
        time_step("to_excel", partial(book.to_excel, f"{directory}/tables.xlsx"))
        time_step("to_html", partial(book.to_html, f"{directory}/tables.html"))
    estimate.n_jobs = 1
    time_step("build_tab_book, n_jobs=1", build)
    with ProcessPoolExecutor() as pool:
        time_step("build_tab_book, process pool", partial(build, executor=pool))


def measure_letters() -> None:
    """Print the fraction of pairwise comparisons with a letter, with and without true effects."""
    print_header("Respondents", "Effect", "Comparisons", "With a letter")
    for respondent_count, effect in ((300, 0), (1000, 0), (5000, 0), (5000, 0.1)):
        estimate = cs.fit(simulate_survey(respondent_count, 40, effect, 1), weights="weight")
        book = estimate.build_tab_book(banner=list(BANNER_SIZES))
        pair_count = sum(
            (stop - start) * (stop - start - 1) // 2
            for start, stop in pairwise(book.banner.offsets)
        )
        comparison_count = pair_count * sum(len(table.rows) for table in book)
        letter_count = sum(
            len(cell.split()) for table in book for cells in table.letters for cell in cells
        )
        print_row(
            f"{respondent_count:,}",
            effect,
            f"{comparison_count:,}",
            f"{letter_count / comparison_count:.2%}",
        )


PARTS = {
    "speed": measure_speed,
    "letters": measure_letters,
}


def main() -> None:
    for name in parse_part_names(__doc__, PARTS):
        PARTS[name]()


if __name__ == "__main__":
    main()
