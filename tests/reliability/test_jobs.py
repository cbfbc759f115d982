"""Lazy imports, the compilation cache, interruption and progress reports."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from synthetic import sample_latent_classes

import catsmooth as cs

PREAMBLE = "import sys, numpy as np, catsmooth as cs; rng = np.random.default_rng(0)\n"
requires_posix = pytest.mark.skipif(os.name != "posix", reason="Needs signals and /dev/null.")


def run_python(code, **options):
    """Run `code` in a new interpreter, and return its output split at whitespace."""
    command = [sys.executable, "-c", PREAMBLE + code]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_small_jobs_import_neither_numba_nor_tqdm():
    code = """
low_dimensional = rng.integers(3, size=(200, 3))
high_dimensional = rng.integers(2, size=(60, 14))
for rows in low_dimensional, high_dimensional:
    for bandwidth in "auto", "shared", "each":
        estimate = cs.fit(rows, bandwidth=bandwidth)
        estimate.logpmf(rows), estimate.table(0, 1), estimate.sample(10), estimate.summary()
features, labels = high_dimensional[:, 1:], high_dimensional[:, 0]
cs.KernelClassifier().fit(features, labels).predict(features)
print("numba" in sys.modules, "tqdm" in sys.modules)
"""
    assert run_python(code) == ["False", "False"]


def test_small_table_imports_no_slow_library():
    code = """
str(cs.fit(rng.integers(3, size=(200, 3))).table(0, by=1))
print(*{"scipy", "sklearn", "matplotlib", "narwhals", "duckdb", "pyarrow"} & set(sys.modules))
"""
    assert run_python(code) == []


def test_scoring_commands_do_not_import_scipy():
    code = """
import catsmooth.cli.scoring
import catsmooth.predict.conditional.columns
print("scipy" in sys.modules)
"""
    assert run_python(code) == ["False"]


@requires_posix
def test_compiled_loops_work_without_cache_directory(tmp_path):
    """Regular files occupy the cache paths, so not even root can create the directories."""
    package = tmp_path / "catsmooth"
    shutil.copytree(Path(cs.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for directory in {module.parent for module in package.rglob("*.py")}:
        (directory / "__pycache__").touch()
    original_paths = set(tmp_path.rglob("*"))
    invalid_directories = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), f"{os.devnull}/none"
    )
    code = """
rows = rng.integers(2, size=(12_000, 40))
for bandwidth, queries in (0.3, rows), (np.linspace(0.2, 0.4, 40), rows[:512]):
    print(cs.fit(rows, bandwidth=bandwidth).logpmf(queries)[0])
module = sys.modules["catsmooth.compute.compiled"]
loops = [f for f in vars(module).values() if hasattr(f, "py_func")]
print(cs.__file__, sum(bool(f.signatures) for f in loops), any(f.stats.cache_path for f in loops))
"""
    *scores, source_path, compiled_count, has_cache = run_python(
        code, cwd=tmp_path, env=os.environ | invalid_directories
    )
    assert Path(source_path).parent.samefile(package)
    assert (compiled_count, has_cache) == ("2", "False")
    rows = np.random.default_rng(0).integers(2, size=(12_000, 40))
    for score, w in zip(scores, (np.full(40, 0.3), np.linspace(0.2, 0.4, 40)), strict=True):
        expected = (np.where(rows == rows[0], 1, w) / (1 + w)).prod(axis=1).mean()
        assert float(score) == pytest.approx(np.log(expected))
    assert set(tmp_path.rglob("*")) == original_paths


@requires_posix
@pytest.mark.parametrize("bandwidth", ["each", "auto"])
def test_sigint_stops_threaded_fit(bandwidth):
    code = f"""
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
def report_threads_started():
    while threading.active_count() < 3:
        threading.Event().wait(0.01)
    print("started", flush=True)
threading.Thread(target=report_threads_started, daemon=True).start()
cs.fit(rng.integers(2, size=(200_000, 40)), bandwidth={bandwidth!r}, n_jobs=2).model
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PREAMBLE + code], **pipes) as process:
        try:
            assert process.stdout.readline() == "started\n"
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("bandwidth", "row_count"), [("each", 1100), ("shared", 4000), ("auto", 40)]
)
def test_progress_callback_receives_fractions(bandwidth, row_count, monkeypatch):
    monkeypatch.setattr(
        "catsmooth.compute.workers.MIN_THREADED_OPERATIONS", 0
    )  # Only parallel jobs report.
    calls = []
    rows = sample_latent_classes(row_count, [2] * 26, concentration=2)[0]
    cs.fit(rows, bandwidth=bandwidth, progress=lambda *call: calls.append(call))
    assert all(stage and 0 <= fraction <= 1 for stage, fraction in calls)
    assert any(0 < fraction < 1 for _, fraction in calls)
    assert calls[-1][1] == 1


def test_progress_bar_is_opt_in_and_cleared_afterwards(capsys):
    rows = sample_latent_classes(100, [2] * 26)[0]
    cs.fit(rows, bandwidth="shared")
    assert capsys.readouterr() == ("", "")
    cs.fit(rows, bandwidth="shared", progress=True)
    _, first_update, *_, last_update, _ = capsys.readouterr().err.split("\r")
    assert "0%" in first_update
    assert last_update.isspace()
