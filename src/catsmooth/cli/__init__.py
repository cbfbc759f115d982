"""The entry point of the `catsmooth` command, which reports each failure in one message."""

import gc
import os
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from catsmooth.errors import CatsmoothError, CatsmoothWarning, Message, Option
lazy from catsmooth.cli.app import run_command

# A shell reports a process that a signal ended with this offset plus the signal number.
_SIGNAL_STATUS_OFFSET = 128
_SIGINT_STATUS = 130
_SIGPIPE_STATUS = 141
_GC_THRESHOLD = 200_000
# The flags whose names differ from those of the Python keywords.
_FLAG_NAMES = {
    "bins": "bin",
    "counts": "count",
    "n_jobs": "jobs",
    "ordered": "order",
    "random_state": "seed",
    "weights": "weight",
}


class _TerminationSignal(KeyboardInterrupt):
    """Raised on SIGTERM or SIGHUP. Its argument is the signal number."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv[1:]`, and return its exit status."""
    if sys.stderr is None:  # With stderr closed, `print` would write messages to stdout.
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    previous_thresholds = gc.get_threshold()
    # Imports and batches of rows allocate many objects but no reference cycles, so collect rarely.
    gc.set_threshold(_GC_THRESHOLD)
    try:
        with warnings.catch_warnings(), _raise_on_termination():
            warnings.simplefilter("default", CatsmoothWarning)
            warnings.showwarning = _print_warning
            # The import of `run_command` is lazy, so Ctrl-C during start-up is also caught.
            status = run_command(arguments)
        if sys.stdout is not None:
            sys.stdout.flush()
        return status
    except CatsmoothError as error:
        _print_error(_format_message(error))
    except MemoryError:
        _print_error("Out of memory. Use fewer --columns or --jobs, or ask for a smaller table.")
    except _TerminationSignal as termination:
        _print_error("Terminated.")
        return _SIGNAL_STATUS_OFFSET + termination.args[0]
    except KeyboardInterrupt:
        _print_error("Interrupted.")
        return _SIGINT_STATUS
    except BrokenPipeError:
        _discard_output()
        return _SIGPIPE_STATUS
    except OSError as error:
        filename_suffix = f": {error.filename}" if error.filename else ""
        _print_error(f"{error.strerror or error}{filename_suffix}.")
        _discard_output()
    finally:
        gc.set_threshold(*previous_thresholds)
    return 1


@contextmanager
def _raise_on_termination() -> Iterator[None]:
    """Convert SIGTERM and SIGHUP to an exception, so that partial output files are removed."""

    def handle_signal(number: int, _: object) -> None:
        raise _TerminationSignal(number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = [
        getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
    ]
    # A signal that is ignored, as SIGHUP is under nohup, stays ignored.
    handled_signals = [
        number
        for number in signal_numbers
        if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in handled_signals:
        signal.signal(number, handle_signal)
    try:
        yield
    finally:
        for number in handled_signals:
            signal.signal(number, signal.SIG_DFL)


def _format_message(message: object) -> str:
    """Return the text of an error or warning, with options written as command-line flags."""
    return message.format_text(_format_flag) if isinstance(message, Message) else str(message)


def _format_flag(option: Option) -> str:
    """Return the command-line form of an option, such as `--weight w` for `weights="w"`."""
    name = _FLAG_NAMES.get(option.keyword, option.keyword.replace("_", "-"))
    if option.flag:
        return option.flag
    if option.value is None or isinstance(option.value, bool):
        return f"--no-{name}" if option.value is False else f"--{name}"
    values = option.value if isinstance(option.value, list | tuple) else [option.value]
    return f"--{name} {shlex.quote(','.join(map(str, values)))}"


def _print_error(message: str) -> None:
    """Print `message` to standard error, prefixed by the program name."""
    print(f"catsmooth: {message}", file=sys.stderr)


def _print_warning(message: object, *_: object, **__: object) -> None:
    """Print a warning in one line. This replaces `warnings.showwarning`."""
    _print_error(f"warning: {_format_message(message)}")


def _discard_output() -> None:
    """Redirect an unwritable stdout to the null device, so that the flush at exit cannot fail."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
