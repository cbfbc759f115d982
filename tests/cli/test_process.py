"""Behavior that needs a subprocess: pipes, signals, resource limits, terminals and imports."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import pytest

pty = pytest.importorskip("pty")
resource = pytest.importorskip("resource")


def start_process(command, python_flags=(), **options):
    """Start `python -m catsmooth` with its output piped, and return the process."""
    arguments = [sys.executable, *python_flags, "-m", "catsmooth", *command.split()]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen(arguments, **options)


def test_closed_pipe_exits_silently(model_file):
    with start_process("sample model -n 1000000000000") as process:
        assert process.stdout.readline().startswith("region,")
        process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (141, "")


@pytest.mark.parametrize(
    ("signal_number", "message"), [(signal.SIGINT, "Interrupted"), (signal.SIGTERM, "Terminated")]
)
def test_signal_preserves_existing_output_and_removes_temporary_file(
    model_file, signal_number, message
):
    Path("out.csv").write_text("old")
    initial_paths = set(Path().iterdir())

    def is_writing():
        with suppress(FileNotFoundError):
            return any(path.stat().st_size for path in set(Path().iterdir()) - initial_paths)

    def restore_sigint():  # A background job ignores SIGINT, and its children inherit that.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start_process("sample model -n 50000000 -o out.csv", preexec_fn=restore_sigint) as process:
        while process.poll() is None and not is_writing():
            time.sleep(0.02)
        process.send_signal(signal_number)
        assert process.wait(30) == 128 + signal_number
        assert process.stderr.read() == f"catsmooth: {message}.\n"
    assert set(Path().iterdir()) == initial_paths
    assert Path("out.csv").read_text() == "old"


@pytest.mark.parametrize(
    "command", ["table model -o old", "fit survey.csv --bandwidth 0.1 -o old", "table model"]
)
def test_write_failure_preserves_existing_output(model_file, command):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    Path("old").write_text("old")
    with Path("redirected").open("w") as stdout:
        initial_paths = set(Path().iterdir())
        with start_process(
            command, ["-B", "-u"], stdout=stdout, preexec_fn=limit_file_size
        ) as process:
            stderr = process.stderr.read()
    assert process.returncode == 1
    assert "File too large" in stderr
    assert stderr.count("\n") == 1
    assert set(Path().iterdir()) == initial_paths
    assert Path("old").read_text() == "old"


@pytest.mark.parametrize(
    ("closed_descriptor", "command", "status", "message"),
    [
        (0, "smooth -", 1, "catsmooth: Standard input is closed"),
        (1, "sample model", 1, "catsmooth: Standard output is closed"),
        (1, "sample model -o out.csv", 0, ""),
        (2, "smooth survey.csv --bandwidth 0.1", 0, ""),
    ],
)
def test_closed_standard_stream_is_handled(model_file, closed_descriptor, command, status, message):
    with start_process(command, preexec_fn=lambda: os.close(closed_descriptor)) as process:
        stdout, stderr = process.communicate()
    assert process.returncode == status
    assert stderr.startswith(message)
    assert stderr.count("\n") == status
    if closed_descriptor == 2:
        assert stdout.startswith("region,")
    else:
        assert stdout == ""


def test_dash_reads_stdin():
    with (
        Path("survey.csv").open() as stdin,
        start_process("smooth - --bandwidth 0.1", stdin=stdin) as process,
    ):
        assert process.communicate()[0].startswith("region,")


def test_output_never_overwrites_stdin_file():
    with (
        Path("survey.csv").open() as stdin,
        start_process("smooth - -o survey.csv", stdin=stdin) as process,
    ):
        assert "also the standard input" in process.stderr.read()


def test_terminal_shows_every_cell():
    cells = [",".join(cell) + f",{index % 3}" for index, cell in enumerate(product("ny", repeat=8))]
    Path("cells.csv").write_text("\n".join(["a,b,c,d,e,f,g,h,count", *cells]))
    primary_fd, secondary_fd = pty.openpty()
    output = b""
    with start_process("smooth cells.csv --count count --bandwidth 0.1", stdout=secondary_fd):
        os.close(secondary_fd)
        with suppress(OSError):  # On Linux, reading a closed pseudo-terminal raises EIO.
            while chunk := os.read(primary_fd, 65536):
                output += chunk
    os.close(primary_fd)
    header, *lines, caption = output.decode().splitlines()
    assert header.split()[:13] == [*"abcdefgh", "count", "probability", "lower", "upper", "raw"]
    assert len(lines) == 256
    assert caption.startswith("256 cells")


def test_small_table_imports_no_heavy_dependencies():
    with start_process("smooth survey.csv", ["-X", "importtime"]) as process:
        _, import_log = process.communicate()
    imported = {line.split("|")[-1].strip().split(".")[0] for line in import_log.splitlines()}
    assert process.returncode == 0
    assert "numpy" in imported
    assert not imported & {"pandas", "scipy", "numba", "matplotlib", "pyarrow", "sklearn"}
