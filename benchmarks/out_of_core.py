"""Measure the time and peak memory of smoothing a large CSV, against DuckDB's GROUP BY alone.

Run `python benchmarks/out_of_core.py [--rows N] [--directory DIR] [--measurement]`.
Each job is timed as a separate process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LEVEL_COUNTS = {"region": 12, "device": 4, "plan": 3, "age": 7, "channel": 6, "outcome": 2}
RUN_SQL_SCRIPT = "import duckdb, sys; duckdb.sql(sys.argv[1])"
GROUP_BY_SCRIPT = """
import duckdb
duckdb.sql("SELECT *, count(*) FROM read_csv('log.csv', all_varchar=true) GROUP BY ALL").fetchall()
"""
JOBS = {
    "DuckDB GROUP BY": ["-c", GROUP_BY_SCRIPT],
    "catsmooth, counting only": [
        "-c",
        "from catsmooth.io.encoding.training import read_observations; "
        "read_observations('log.csv')",
    ],
    "catsmooth smooth": ["-m", "catsmooth", "smooth", "log.csv"],
}


def measure_process(arguments: list[str], directory: Path) -> tuple[float, float]:
    """Return the wall seconds and peak MB of a Python process that runs in `directory`."""
    with tempfile.TemporaryFile() as stderr:
        start = time.perf_counter()
        command = [sys.executable, *arguments]
        with subprocess.Popen(
            command, cwd=directory, stdout=subprocess.DEVNULL, stderr=stderr
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - start
        if status:
            stderr.seek(0)
            raise SystemExit(stderr.read().decode())
    return elapsed, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def write_log(row_count: int, directory: Path, has_measurement: bool) -> None:
    """Write log.csv with skewed categorical columns. The contents are deterministic."""
    columns = ", ".join(
        f"'{name[:3]}' || least(hash(i * 16 + {index}) % {level_count}, hash(i * 16 + {index + 8}) "
        f"% {level_count}) AS {name}"
        for index, (name, level_count) in enumerate(LEVEL_COUNTS.items())
    )
    if has_measurement:
        columns = columns.rpartition(", 'cha")[0] + ", exp(hash(i) % 1000000007 / 2e8) AS seconds"
    measure_process(
        [
            "-c",
            RUN_SQL_SCRIPT,
            f"COPY (SELECT {columns} FROM range({row_count}) t(i)) TO 'log.csv'",
        ],
        directory,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--directory", type=Path, help="write log.csv here, or reuse an existing one"
    )
    parser.add_argument(
        "--measurement", action="store_true", help="replace the last two columns by a numeric one"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.directory or Path(temporary_directory)
        if not (directory / "log.csv").exists():
            write_log(options.rows, directory, options.measurement)
        megabytes = (directory / "log.csv").stat().st_size / 2**20
        print(f"{options.rows:,} rows, {megabytes:,.0f} MB; best of {options.repeats}")
        baseline = 0.0
        # Grouping by a continuous column would keep every row in memory.
        for name, arguments in list(JOBS.items())[options.measurement :]:
            times, peaks = zip(
                *(measure_process(arguments, directory) for _ in range(options.repeats)),
                strict=True,
            )
            baseline = baseline or min(times)
            ratio = min(times) / baseline
            print(f"{name:26} {min(times):7.2f} s {ratio:5.2f}x {max(peaks):7.0f} MB", flush=True)


if __name__ == "__main__":
    main()
