"""Time other packages' bandwidth searches, each in a subprocess that a timer can terminate."""

import shutil
import signal
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import call_in_peer_python, run_rscript, time_call


class Clock(NamedTuple):
    """A clock function, the interval timer that matches it, and its indices in R's `proc.time`."""

    now: Callable[[], float]
    timer: int
    r_indices: str


CLOCKS = {
    "wall": Clock(time.perf_counter, signal.ITIMER_REAL, "3"),
    "cpu": Clock(time.process_time, signal.ITIMER_PROF, "1:2"),
}
_R_STARTUP_SECONDS = 3
_COMPILE_SECONDS = 15
_R_SCRIPT = """
suppressMessages(library(np)); options(np.messages = FALSE)
rows <- read.csv("rows.csv", header = FALSE)
rows[1:{nominal}] <- lapply(rows[1:{nominal}], factor)
last <- ncol(rows)
cat(sum(system.time({search})[{clock}]), "\\n")
"""
_R_VERSION_SCRIPT = """
if (nzchar(system.file(package = "np"))) cat(packageDescription("np")$Version)
"""
_R_SEARCHES = {
    "likelihood": 'npudensbw(dat = rows, bwmethod = "cv.ml")',
    "least-squares": 'npudensbw(dat = rows, bwmethod = "cv.ls")',
    "local-constant": 'npregbw(xdat = rows[-last], ydat = rows[[last]], regtype = "lc")',
    "local-linear": 'npregbw(xdat = rows[-last], ydat = rows[[last]], regtype = "ll")',
}


class Job(NamedTuple):
    """A bandwidth search on nominal `codes` and optional numeric columns.

    `method` is a density criterion, or a regression method if there is a `response`.
    """

    method: str
    codes: np.ndarray
    level_counts: Sequence[int]
    numbers: np.ndarray | None = None
    response: np.ndarray | None = None

    @property
    def features(self) -> np.ndarray:
        """The nominal columns, followed by the numeric columns."""
        return np.column_stack([self.codes, *([] if self.numbers is None else [self.numbers])])


class Timing(NamedTuple):
    """A search's time, which is a lower bound if `timed_out`."""

    seconds: float
    timed_out: bool = False


def _build_kerneljax_search(job: Job) -> Callable[[], Any]:
    """Return kerneljax's search for `job`, after one run to compile it."""
    import jax
    import kerneljax

    criterion = {
        "likelihood": kerneljax.cv_ml_density,
        "least-squares": kerneljax.cv_ls_density,
        "local-constant": kerneljax.RegressionCriterion(method="cv_ls", degree=0),
        "local-linear": kerneljax.RegressionCriterion(method="cv_ls", degree=1),
    }[job.method]

    def search() -> Any:
        data = kerneljax.MixedData.from_blocks(
            job.numbers, job.codes.astype(np.int32), unordered_levels=tuple(job.level_counts)
        )
        return jax.block_until_ready(kerneljax.select_bandwidth(data, criterion, y=job.response))

    search()
    return search


def _build_statsmodels_search(job: Job) -> Callable[[], Any]:
    """Return statsmodels' search for `job`."""
    from statsmodels.nonparametric.kernel_density import KDEMultivariate
    from statsmodels.nonparametric.kernel_regression import KernelReg

    rows = job.features.astype(float)
    variable_types = ("u" * len(job.level_counts)).ljust(rows.shape[1], "c")
    if job.response is None:
        method = "cv_ml" if job.method == "likelihood" else "cv_ls"
        return lambda: KDEMultivariate(rows, variable_types, bw=method)
    regression_type = "lc" if job.method == "local-constant" else "ll"
    return lambda: KernelReg(
        job.response, rows, variable_types, reg_type=regression_type, bw="cv_ls"
    )


def _measure_search_seconds(peer: str, job: Job, timeout: float, clock: str) -> float:
    """Return a Python peer's median time. A signal terminates the process after `timeout`."""
    warnings.simplefilter("ignore")
    now, timer = CLOCKS[clock].now, CLOCKS[clock].timer
    # The warm-up is a complete search too, so it gets the timeout plus time to compile.
    signal.setitimer(timer, timeout + _COMPILE_SECONDS)
    search = {"kerneljax": _build_kerneljax_search, "statsmodels": _build_statsmodels_search}[peer](
        job
    )
    times: list[float] = []
    while sum(times) < 1.5:
        signal.setitimer(timer, timeout)
        times.append(time_call(search, now)[0])
    return float(np.median(times))


def _time_python_peer(peer: str, job: Job, timeout: float, clock: str) -> tuple[int | None, float]:
    """Return the exit status of a Python peer's process, and its time or else `timeout`."""
    try:
        return 0, call_in_peer_python(_measure_search_seconds, peer, job, timeout, clock)
    except subprocess.CalledProcessError as error:
        return error.returncode, timeout


def _time_np(job: Job, timeout: float, clock: str) -> tuple[int | None, float]:
    """Return the exit status of R's np, and its time or else `timeout`."""
    _, timer, r_indices = CLOCKS[clock]
    script = _R_SCRIPT.format(
        nominal=len(job.level_counts), search=_R_SEARCHES[job.method], clock=r_indices
    )
    rows = job.features if job.response is None else np.column_stack([job.features, job.response])
    start_timer = partial(signal.setitimer, timer, timeout + _R_STARTUP_SECONDS)
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(Path(directory, "rows.csv"), rows, fmt="%.17g", delimiter=",")
        try:
            return 0, float(run_rscript(script, cwd=directory, preexec_fn=start_timer))
        except subprocess.CalledProcessError as error:
            return error.returncode, timeout


def _get_python_peer_versions() -> dict[str, str]:
    """Return the version of each Python peer that this interpreter can import."""
    return {name: version(name) for name in ("kerneljax", "statsmodels") if find_spec(name)}


def get_peer_versions() -> dict[str, str]:
    """Return the version of each installed peer, by name."""
    versions = call_in_peer_python(_get_python_peer_versions)
    if shutil.which("Rscript") and (np_version := run_rscript(_R_VERSION_SCRIPT)):
        versions["np"] = np_version
    return dict(sorted(versions.items()))


def time_peer(peer: str, job: Job, timeout: float, clock: str = "wall") -> Timing:
    """Return the time of the peer's default search, which is terminated after `timeout` seconds."""
    if peer == "np":
        status, elapsed = _time_np(job, timeout, clock)
    else:
        status, elapsed = _time_python_peer(peer, job, timeout, clock)
    if status not in (0, -signal.SIGALRM, -signal.SIGPROF):
        raise RuntimeError(f"{peer} exited with status {status} on method {job.method!r}.")
    return Timing(elapsed, timed_out=status != 0)


def time_peers(job: Job, timeout: float) -> dict[str, Timing]:
    """Return each installed peer's timing.

    Once a peer has finished, later peers time out at 1.2 times its time, or at 5 seconds if longer.
    """
    timings: dict[str, Timing] = {}
    for peer in get_peer_versions():
        shorter_timeouts = [
            max(5, 1.2 * timing.seconds) for timing in timings.values() if not timing.timed_out
        ]
        timings[peer] = time_peer(peer, job, min([timeout, *shorter_timeouts]))
    return timings
