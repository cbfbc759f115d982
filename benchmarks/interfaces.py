"""Time jobs through numpy, pandas, polars, scikit-learn and the command line, at three sizes.

All times are wall times, and command-line times include process start-up. The growth exponent is
the slope of log time against log size between the two largest sizes, in the steepest interface.
"""

import math
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir
from functools import partial
from typing import NamedTuple

from common import format_duration, measure_seconds, print_header, print_row

import catsmooth as cs

FRAME_TYPES = ("numpy", "pandas", "polars")

type Namespaces = dict[str, dict[str, object]]
"""For each frame type, the variables that the jobs' expressions refer to."""


class Job(NamedTuple):
    """One job as a Python expression, as a scikit-learn expression, and as a command.

    An expression that starts with `estimate` gets the model saved under the frame type's name. A
    command is formatted with the namespace.
    """

    python: str
    adapter: str = ""
    command: str = ""


def measure_adaptively(function: Callable[[], object]) -> float:
    """Return the time of one call if it is slow, and otherwise the median of several."""
    first_time = measure_seconds(function, budget=0, warm_up=False)
    return first_time if first_time > 0.5 else measure_seconds(function, budget=0.2, warm_up=False)


def time_job(job: Job, namespaces: Namespaces) -> list[float | None]:
    """Return the job's time in each frame type, in scikit-learn and on the command line."""

    def evaluate(code: str, frame_type: str) -> None:
        # An estimate caches what earlier queries computed, so each call loads it again.
        loaded = {"estimate": cs.load(frame_type)} if code.startswith("estimate") else {}
        eval(code, namespaces[frame_type] | loaded)

    arguments = shlex.split(job.command.format(**namespaces["pandas"]))
    command = [sys.executable, "-m", "catsmooth", *arguments]
    calls = [
        *(partial(evaluate, job.python, frame_type) for frame_type in FRAME_TYPES),
        job.adapter and partial(evaluate, job.adapter, "pandas"),
        job.command and partial(subprocess.run, command, check=True, capture_output=True),
    ]
    return [measure_adaptively(call) if call else None for call in calls]


def print_timings(
    title: str, jobs: Mapping[str, Job], sizes: Sequence[int], prepare: Callable[[int], Namespaces]
) -> None:
    """Print a row for each job and size. `prepare` writes its files in the current directory."""
    warnings.simplefilter("ignore", cs.CatsmoothWarning)
    print_header(title, "Size", *FRAME_TYPES, "scikit-learn", "command line", "Exponent")
    previous_times: dict[str, list[float | None]] = {}
    for size in sizes:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            namespaces = prepare(size)
            for name, job in jobs.items():
                times, exponent = time_job(job, namespaces), ""
                if size == sizes[-1]:
                    pairs = zip(times, previous_times[name], strict=True)
                    growth = max(time / previous for time, previous in pairs if time and previous)
                    exponent = f"{math.log(growth, sizes[-1] / sizes[-2]):.2f}"
                print_row(
                    name,
                    f"{size:,}",
                    *(format_duration(elapsed) if elapsed else "" for elapsed in times),
                    exponent,
                )
                previous_times[name] = times
