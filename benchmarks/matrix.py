"""Time every feature through every interface, at several sizes and on extreme shapes.

The numpy column is a time, and the other columns are ratios to it. The time that a frame library
needs to read a job's input rows, or to build its output rows, is subtracted first. The command line
is compared with a script that does the same job through numpy, both timed as separate processes.
"""

import copy
import csv
import gc
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import chdir
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pandas as pd
import polars as pl
from common import (
    format_duration,
    measure_seconds,
    parse_part_names,
    print_header,
    print_row,
    simulate_latent_classes,
    simulate_ordinal_column,
)
from scipy import sparse

import catsmooth as cs
from catsmooth.api.joint import LazyJointModel

MIXED_LEVEL_COUNTS = [2, 3, 4, 5, 2, 3, 4, 5, 2, 3, 2, 2]
ORDINAL_LEVEL_COUNT = 5000
SHAPES: dict[str, Callable[[], np.ndarray]] = {
    "small": lambda: simulate_latent_classes(100, MIXED_LEVEL_COUNTS[:4]),
    "usual": lambda: simulate_latent_classes(3_000, MIXED_LEVEL_COUNTS),
    "tenfold": lambda: simulate_latent_classes(30_000, MIXED_LEVEL_COUNTS),
    "long-scale": lambda: simulate_ordinal_column(ORDINAL_LEVEL_COUNT),
    "many-levels": lambda: simulate_latent_classes(1_000, [20] * 30),
    "wide": lambda: simulate_latent_classes(50, [2] * 10_000),
    "duplicates": lambda: simulate_latent_classes(1_000_000, [2, 3, 4, 5, 3, 4]),
}
FRAME_TYPES = ("pandas strings", "pandas categoricals", "polars", "sparse")
INTERFACES = (*FRAME_TYPES, "scikit-learn", "command line")
FIT_OPTIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "pairwise": {"kernel": "pairwise"},
    "each, likelihood": {"bandwidth": "each"},
    "each, least squares": {"bandwidth": "each", "criterion": "least-squares"},
    "shared, likelihood": {"bandwidth": "shared"},
    "shared, prediction error": {"bandwidth": "shared", "criterion": "prediction-error"},
    "plug-in": {"bandwidth": "plugin"},
    "pseudo-Bayes": {"kernel": "pseudo-bayes"},
    "radius 2": {"radius": 2, "bandwidth": "shared", "criterion": "least-squares"},
}
SCRIPT_PREAMBLE = (
    "import numpy as np, catsmooth as cs; rows, labels = np.load('rows.npy'), np.load('y.npy')"
)


class Feature(NamedTuple):
    """One job as a Python expression, as a scikit-learn expression, and as a command.

    `takes_rows` and `output_row_count` determine which conversion time is subtracted.
    """

    python: str
    adapter: str = ""
    command: str = ""
    takes_rows: bool = False
    output_row_count: int = 0


def measure_after_first_call(job: Callable[[], object]) -> float:
    """Return the median time after a first call: of one run if slow, else of at least five."""
    first_seconds = measure_seconds(job, budget=0, warm_up=False)
    return measure_seconds(job, budget=0.1, warm_up=False, min_runs=1 if first_seconds > 1.5 else 5)


def measure_process_seconds(*arguments: str) -> float:
    """Return the wall time of a Python process with these command-line `arguments`."""
    redirections: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return measure_after_first_call(
        partial(subprocess.run, [sys.executable, *arguments], check=True, **redirections)
    )


def parse_csv() -> None:
    """Parse rows.csv with the standard library and discard the rows."""
    with open("rows.csv", newline="") as stream:
        deque(csv.reader(stream), maxlen=0)


class Workload:
    """One data set in every frame type, with its files in the current directory."""

    def __init__(self, codes: np.ndarray) -> None:
        self.codes, self.last_column = codes, codes.shape[1] - 1
        self.labels = codes[:, 0] % 2 ^ (np.arange(len(codes)) % 5 == 0)
        strings = pd.DataFrame(codes).rename(columns=str).astype(str)
        strings.to_csv("rows.csv", index=False)
        strings.assign(y=self.labels).to_csv("labelled.csv", index=False)
        np.save("rows.npy", codes)
        np.save("y.npy", self.labels)
        frames = (
            strings,
            strings.astype("category"),
            pl.from_pandas(strings),
            sparse.csr_array(codes),
        )
        self.data: dict[str, Any] = {"numpy": codes} | dict(zip(FRAME_TYPES, frames, strict=True))
        self.options, self.flags = "", "--header"
        if not self.last_column:
            self.options = f"ordered=[0], levels=range({ORDINAL_LEVEL_COUNT})"
            self.flags += " --order 0=" + ",".join(map(str, range(ORDINAL_LEVEL_COUNT)))
        elif codes.max() >= 10:  # Every interface must treat the columns as categorical.
            self.options = "numeric=False"
            self.flags += " --no-numeric " + ",".join(strings.columns)
        self.ratios: dict[str, list[float]] = {name: [] for name in INTERFACES}
        gc.collect()
        gc.freeze()  # Keep the five copies of the data out of garbage collection times.
        self.read_seconds = {
            name: measure_after_first_call(read) for name, read in self._build_readers().items()
        }
        if self.last_column < 100:  # DuckDB is faster on files with few columns.
            parse = partial(duckdb.read_csv, "rows.csv", all_varchar=True, header=True)
            duckdb_seconds = measure_after_first_call(lambda: parse().arrow().read_all())
            self.read_seconds["command line"] = min(
                self.read_seconds["command line"], duckdb_seconds
            )

    def _build_readers(self) -> dict[str, Callable[[], object]]:
        """Return, for each interface, a job that only reads the input rows."""
        strings, categoricals, polars, matrix = (self.data[name] for name in FRAME_TYPES)
        return {
            "pandas strings": lambda: [column.factorize() for _, column in strings.items()],
            "pandas categoricals": lambda: [
                column.array.codes for _, column in categoricals.items()
            ],
            "polars": lambda: [
                column.cast(pl.Categorical).to_physical().to_numpy() for column in polars
            ],
            "sparse": matrix.toarray,
            "scikit-learn": partial(cs.CategoricalKDE()._validate_rows, self.codes, reset=True),
            "command line": parse_csv,
        }

    def measure_build_seconds(self, interface: str, row_count: int) -> float:
        """Return the time that the frame library of `interface` needs to build `row_count` rows."""
        codes = np.resize(self.codes, (row_count, self.last_column + 1))
        columns = {str(index): column.astype(np.uint32) for index, column in enumerate(codes.T)}
        levels = list(map(str, range(int(codes.max()) + 1)))

        def build_pandas() -> pd.DataFrame:
            from_codes = partial(pd.Categorical.from_codes, dtype=pd.CategoricalDtype(levels))
            return pd.DataFrame(
                {name: from_codes(values) for name, values in columns.items()}, copy=False
            )

        def build_polars() -> pl.DataFrame:
            labels = pl.Series(levels)
            return pl.DataFrame({name: labels[values] for name, values in columns.items()})

        builders: dict[str, Callable[[], object]] = {
            "pandas": build_pandas,
            "polars": build_polars,
            "sparse": partial(sparse.csr_array, codes),
        }
        build = builders.get(interface.split()[0])
        return measure_after_first_call(build) if build else 0.0

    def print_comparison(self, title: str, feature: Feature, adapter: Any = None) -> None:
        """Print the time of `feature` in each interface. Queries run on the fitted `adapter`."""

        def measure_expression(code: str, interface: str) -> float:
            namespace = {"cs": cs, "rows": self.data[interface], "labels": self.labels}
            if adapter is not None:
                namespace |= {
                    "adapter": adapter,
                    "estimate": self._convert_estimate(interface, adapter),
                }
            return measure_after_first_call(partial(eval, compile(code, title, "eval"), namespace))

        def record_ratio(interface: str, elapsed: float, baseline: float) -> str:
            if feature.takes_rows:
                elapsed -= self.read_seconds[interface]
            elif feature.output_row_count:
                elapsed -= self.measure_build_seconds(interface, feature.output_row_count)
            self.ratios[interface].append(max(elapsed, 0) / baseline)
            return f"{self.ratios[interface][-1]:.1f}x"

        try:
            baseline = measure_expression(feature.python, "numpy")
        except cs.CatsmoothError:
            print_row(title, "exceeds a limit", *[""] * 7)
            return
        cells = [
            record_ratio(name, measure_expression(feature.python, name), baseline)
            for name in FRAME_TYPES
        ]
        cells.append(
            feature.adapter
            and record_ratio("scikit-learn", measure_expression(feature.adapter, "numpy"), baseline)
        )
        if not feature.command:
            print_row(title, format_duration(baseline), *cells, "", "")
            return
        load_code = "estimate = cs.load('model'); " if adapter is not None else ""
        job_code = feature.python
        if feature.command.startswith("fit"):  # The command also saves the model.
            job_code = job_code.removesuffix(".model") + ".save('fitted')"
        script_seconds = measure_process_seconds("-c", f"{SCRIPT_PREAMBLE}; {load_code}{job_code}")
        command_seconds = measure_process_seconds("-m", "catsmooth", *feature.command.split())
        print_row(
            title,
            format_duration(baseline),
            *cells,
            record_ratio("command line", command_seconds, script_seconds),
            format_duration(command_seconds),
        )

    def _convert_estimate(self, interface: str, adapter: Any) -> Any:
        """Return the adapter's estimate with the schema and container type of `interface`."""
        # A categorical that is always 0 would lack a level that the fit has.
        rows = self.data[interface.replace("categoricals", "strings")]
        code = f"cs.fit(rows, bandwidth=0, {self.options})"
        observations = eval(code, {"cs": cs, "rows": rows}).observations
        model = copy.copy(adapter.estimate_.model)
        model.observations = replace(
            model.observations, schema=observations.schema, container=observations.container
        )
        return cs.Estimate(model.observations, LazyJointModel.from_model(model, model.observations))


def build_fit_feature(workload: Workload, options: dict[str, Any]) -> Feature:
    """Return the job of fitting the workload with `options`."""
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    keywords = "".join(
        f"kernel=cs.AitchisonAitken(radius={value}), "
        if name == "radius"
        else f"{name}={value!r}, "
        for name, value in options.items()
    )
    return Feature(
        f"cs.fit(rows, {keywords}{workload.options}).model",  # Forces the lazy fit.
        f"cs.CategoricalKDE({keywords}{workload.options}).fit(rows)",
        f"fit rows.csv -o fitted {flags} {workload.flags}",
        takes_rows=True,
    )


def build_query_features(workload: Workload) -> dict[str, Feature]:
    """Return the jobs that query a fitted estimate, by name."""
    row_count, last_column = len(workload.codes), workload.last_column
    given = {0: int(workload.codes[0, 0])} if last_column else {}
    flags = f"--given 0={given[0]}" if given else ""
    return {
        "score": Feature(
            "estimate.logpmf(rows)",
            "adapter.score_samples(rows)",
            "score model rows.csv --header",
            takes_rows=True,
        ),
        "sample": Feature(
            f"estimate.sample({row_count})",
            f"adapter.sample({row_count})",
            f"sample model -n {row_count}",
            output_row_count=row_count,
        ),
        "table with intervals": Feature(
            f"estimate.table({last_column}).upper", "", f"table model {last_column}"
        ),
        "conditional table": Feature(
            f"estimate.table({last_column}, given={given}).upper",
            "",
            f"table model {last_column} {flags}",
        ),
        "conditional sample": Feature(
            f"estimate.sample(100, {given})",
            "",
            f"sample model -n 100 {flags}",
            output_row_count=100,
        ),
        "save and load": Feature("estimate.save('again'), cs.load('again')"),
        "report": Feature("estimate.report('page.html')"),
    }


def measure_shape(shape: str) -> None:
    """Print the table of all features for one of `SHAPES`."""
    workload = Workload(SHAPES[shape]())
    title = f"{shape}: {len(workload.codes):,} x {workload.last_column + 1:,}"
    print_header(title, "numpy", *INTERFACES, "process time")
    for name, options in FIT_OPTIONS.items():
        workload.print_comparison(f"fit, {name}", build_fit_feature(workload, options))
    for name in ("default", "shared, likelihood"):
        adapter = eval(
            build_fit_feature(workload, FIT_OPTIONS[name]).adapter,
            {"cs": cs, "rows": workload.codes},
        )
        adapter.estimate_.save("model")
        for query, feature in build_query_features(workload).items():
            workload.print_comparison(f"{query}, {name.split(',')[0]}", feature, adapter)
    classify = f"cs.KernelClassifier({workload.options}).fit(rows, labels).predict_proba(rows)"
    command = f"classify labelled.csv rows.csv --target y --folds 0 {workload.flags}"
    workload.print_comparison("classify", Feature(classify, classify, command, takes_rows=True))
    summaries = (
        f"{np.median(ratios):.1f}x, {max(ratios):.1f}x" for ratios in workload.ratios.values()
    )
    print_row("median and worst", "", *summaries, "")


def main() -> None:
    shapes = parse_part_names(__doc__, SHAPES)
    # Load the compiled loops first, so that every interface is timed with them.
    cs.fit(simulate_latent_classes(20_000, [2] * 100), bandwidth="shared")
    for shape in shapes:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            measure_shape(shape)


if __name__ == "__main__":
    main()
