"""The `reproduce` function, which runs every check and writes the HTML page."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from catsmooth.errors import OptionError, validate_integer
from catsmooth.io.writers.atomic import write_atomically
from catsmooth.reproduce import (
    binary_errata,
    binary_loss_theorems,
    binary_theorems,
    selection_theorems,
    table_errata,
    table_theorems,
)
from catsmooth.reproduce.checks import Check, Erratum, Theorem
from catsmooth.reproduce.simulations import SharedSimulations


@dataclass(frozen=True)
class Reproduction:
    """The `path` of the page, and all its `checks`. Each name starts with a paper reference."""

    path: Path
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self.checks)


@dataclass(frozen=True)
class Paper:
    """One paper's part of the page. `name` is its short citation, such as "Grund (1993)"."""

    name: str
    title: str
    notation: str
    theorems: list[Theorem]
    errata: list[Erratum]

    @property
    def checks(self) -> list[Check]:
        """The checks of all theorems and errata, with names prefixed by the paper and reference."""
        sections: list[Theorem | Erratum] = [*self.theorems, *self.errata]
        return [
            replace(check, name=f"{self.name}, {section.reference}: {check.name}")
            for section in sections
            for check in section.checks
        ]


def reproduce(directory: str | os.PathLike[str], *, seed: int = 0) -> Reproduction:
    """Check both papers' theorems and errata, write `index.html`, and return the results.

    The page is self-contained. It is written to `directory` whether or not the checks pass.

    >>> reproduce("reproduction").passed  # doctest: +SKIP
    True
    """
    seed = validate_integer("seed", seed, 0, 2**64)
    output_directory = Path(directory).expanduser()
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OptionError(
            f"Cannot create the directory {output_directory}: {error.strerror}. Give another path."
        ) from error
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    page_path = output_directory / "index.html"
    with write_atomically(page_path) as temporary_path:
        papers = _verify_papers(seed)
        checks = tuple(check for paper in papers for check in paper.checks)
        page = environment.get_template("page.html").render(papers=papers, checks=checks, seed=seed)
        temporary_path.write_text(page, encoding="utf-8")
    return Reproduction(page_path, checks)


def _verify_papers(seed: int) -> list[Paper]:
    """Run all checks, and return the results for each paper."""
    simulations = SharedSimulations(seed)
    table_verifiers = (*table_theorems.THEOREMS, *selection_theorems.THEOREMS)
    binary_verifiers = (*binary_theorems.THEOREMS, *binary_loss_theorems.THEOREMS)
    return [
        Paper(
            "Grund (1993)",
            "Kernel Estimators for Cell Probabilities",
            "p is the true table, y the relative frequencies of n observations (the direct "
            "estimate), and k = A(w) y the estimate at bandwidth w. SSE = |k - p|², and MSSE is "
            "its mean. S(p) = diag(p) - pp', and H is the derivative of A at 0.",
            [verify(simulations) for verify in table_verifiers],
            table_errata.verify_errata(simulations),
        ),
        Paper(
            "Grund and Hall (1993)",
            "On the Performance of Kernel Estimators for High-Dimensional, Sparse Binary Data",
            "The kernel flips each of m binary variables with probability θ = w/(1 + w). A model "
            "gives each cell a weight through a function f at the scale δ, and R is the constant "
            "of its squared bias.",
            [verify(simulations.rng) for verify in binary_verifiers],
            binary_errata.verify_errata(),
        ),
    ]
