"""Shared benchmark utilities: timing, data sets, subprocesses, statistics and Markdown tables.

This module does not import catsmooth, so the peers' interpreter can import it too.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_PEER_CALL_SCRIPT = """
import pickle, sys
function, arguments, path = pickle.load(sys.stdin.buffer)
with open(path, "wb") as file:
    pickle.dump(function(*arguments), file)
"""


def time_call[T](
    function: Callable[[], T], clock: Callable[[], float] = time.perf_counter
) -> tuple[float, T]:
    """Call `function` once, and return the elapsed seconds on `clock` and the result."""
    start = clock()
    result = function()
    return clock() - start, result


def time_wall_and_cpu[T](function: Callable[[], T]) -> tuple[float, float, T]:
    """Call `function` once, and return its wall seconds, its CPU seconds and its result."""
    cpu_seconds, (wall_seconds, result) = time_call(lambda: time_call(function), time.process_time)
    return wall_seconds, cpu_seconds, result


def measure_seconds(
    function: Callable[[], object], budget: float = 1.5, warm_up: bool = True, min_runs: int = 1
) -> float:
    """Return the median wall time of repeated calls to `function`.

    Calls continue until there are `min_runs` of them and they total `budget` seconds. With
    `warm_up`, one untimed call comes first.
    """
    if warm_up:
        function()
    times: list[float] = []
    while budget > 0 or len(times) < min_runs:
        times.append(time_call(function)[0])
        budget -= times[-1]
    return float(np.median(times))


def get_peak_megabytes() -> float:
    """Return this process's peak resident set size in MB (Linux only)."""
    fields = Path("/proc/self/status").read_text().split()
    return int(fields[fields.index("VmHWM:") + 1]) / 1024


def simulate_latent_classes(
    row_count: int, level_counts: Sequence[int], seed: int = 0, class_count: int = 3
) -> np.ndarray:
    """Return level codes, one column per entry of `level_counts`, from a latent class model.

    The classes are equally likely, and the columns are independent within each class.
    """
    rng = np.random.default_rng(seed)
    class_index = rng.integers(class_count, size=row_count)
    dtype = np.uint8 if max(level_counts) <= 256 else np.uint16
    codes = np.empty((len(level_counts), row_count), dtype)
    for column, level_count in zip(codes, level_counts, strict=True):
        cumulative = rng.dirichlet(np.ones(level_count), class_count).cumsum(axis=1)
        cumulative[:, -1] = 1
        # Offsetting each class's CDF by its index lets one search sample all classes.
        thresholds = (cumulative + np.arange(class_count)[:, None]).ravel()
        column[:] = np.searchsorted(thresholds, class_index + rng.random(row_count)) % level_count
    return np.ascontiguousarray(codes.T)


def simulate_ordinal_column(level_count: int) -> np.ndarray:
    """Return 20,000 right-skewed codes of one ordinal variable, with shape (20000, 1)."""
    return (np.random.default_rng(0).beta(2, 5, (20_000, 1)) * level_count).astype(np.int16)


def get_dataset_name(path: Path) -> str:
    """Return the file name without its suffixes, which is the data set's key in schema.json."""
    return path.name.split(".")[0]


def read_dataset(path: Path) -> tuple[Any, dict[str, Any]]:
    """Return a pandas frame of text columns, and the column roles that schema.json lists for it."""
    import pandas as pd

    roles = json.loads((path.parents[1] / "schema.json").read_text())[get_dataset_name(path)]
    frame = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])
    return frame.drop(columns=roles.get("ignore", [])), roles


def get_numeric_columns(roles: Mapping[str, Any]) -> list[str]:
    """Return the names of a data set's numeric columns, including a regression target."""
    target = [roles["target"]] if roles.get("task") == "regress" else []
    return [*roles.get("numeric", []), *target]


def get_design_columns(roles: Mapping[str, Any]) -> list[str]:
    """Return the names of a data set's weight, stratum and cluster columns."""
    return [roles[role] for role in ("weight", "strata", "clusters") if role in roles]


def build_parser(
    description: str | None, part_names: Iterable[str] = (), *, has_data: bool = True
) -> argparse.ArgumentParser:
    """Return a parser with `--only` if there are `part_names`, and `data` if `has_data`."""
    parser = argparse.ArgumentParser(description=description)
    if has_data:
        parser.add_argument("data", type=Path, help="the directory that contains schema.json")
    if choices := list(part_names):
        parser.add_argument(
            "--only", nargs="+", choices=choices, default=choices, help="the parts to run"
        )
    return parser


def parse_data_directory(
    description: str | None, part_names: Iterable[str] = ()
) -> tuple[Path, list[str]]:
    """Return the data directory and the names of the parts selected on the command line."""
    arguments = build_parser(description, part_names).parse_args()
    return arguments.data, getattr(arguments, "only", [])


def parse_part_names(description: str | None, part_names: Iterable[str]) -> list[str]:
    """Return the names of the parts selected with `--only`, for a script that reads no data."""
    return build_parser(description, part_names, has_data=False).parse_args().only


def get_or_compute[T](cache_path: Path | None, key: str, compute: Callable[[], T]) -> T:
    """Return the value of `key` in the JSON file `cache_path`. If absent, compute and store it."""
    cache = json.loads(cache_path.read_text()) if cache_path and cache_path.exists() else {}
    if key not in cache:
        cache[key] = compute()
        if cache_path:
            cache_path.write_text(json.dumps(cache, indent=1))
    return cache[key]


def call_in_new_process[T](function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)` from a new process, whose peak memory is that call's alone."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def call_in_peer_python[T](function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)` from the interpreter that PEER_PYTHON names.

    This is for peers that have no build for catsmooth's Python version. The function's module must
    be importable without catsmooth.
    """
    with tempfile.NamedTemporaryFile() as result_file:
        subprocess.run(
            [os.environ.get("PEER_PYTHON", sys.executable), "-B", "-c", _PEER_CALL_SCRIPT],
            input=pickle.dumps((function, arguments, result_file.name)),
            cwd=Path(__file__).parent,
            check=True,
        )
        return pickle.load(result_file)


def run_rscript(script: str, frame: Any = None, **process_options: Any) -> str:
    """Run R code and return its standard output.

    The pandas `frame`, if any, is sent as CSV for `read.csv(file("stdin"))`. `process_options` are
    passed to `subprocess.check_output`, which raises `CalledProcessError` if R fails.
    """
    csv_text = "" if frame is None else frame.to_csv(index=False)
    with tempfile.TemporaryDirectory() as directory:
        script_path = Path(directory, "script.R")
        script_path.write_text(script)
        return subprocess.check_output(
            ["Rscript", script_path], input=csv_text, text=True, **process_options
        )


def is_covered(result: Any, truth: Any, tolerance: float = 0.0) -> np.ndarray:
    """Return whether each interval of `result` contains `truth`, to within `tolerance`.

    `result` has flat `lower` and `upper` arrays. A multidimensional `truth` sets the mask's shape.
    """
    shape = np.shape(truth) or -1
    lower, upper = np.reshape(result.lower, shape), np.reshape(result.upper, shape)
    return (lower - tolerance <= truth) & (truth <= upper + tolerance)


def compute_geometric_mean(values: Iterable[float]) -> float:
    """Return the geometric mean of positive `values`."""
    return float(np.exp(np.mean(np.log(list(values)))))


def format_duration(seconds: float) -> str:
    """Return `seconds` to three significant digits, in s or ms."""
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def print_header(*column_names: str) -> None:
    """Start a Markdown table."""
    print()
    print_row(*column_names)
    print("|" + "---|" * len(column_names))


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
