"""Progress reports for long jobs, on standard error or through a callback."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

ProgressOption = bool | Callable[[str, float], object] | None

_DISPLAY_DELAY_SECONDS = 2.0
_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"


class Progress:
    """Reports the current stage of a job and the completed fraction of that stage.

    If `option` is None, a bar appears on a terminal after a delay. True always draws the bar, False
    never does, and a callable receives `(stage, fraction)`.
    """

    def __init__(self, option: ProgressOption) -> None:
        self._option = option
        self._stage = "Working"
        self._display_time = time.monotonic() + _DISPLAY_DELAY_SECONDS
        self._bar: tqdm | None = None
        self._subtask = 0, 1

    @property
    def is_requested(self) -> bool:
        """Whether the caller explicitly requested progress reports."""
        return bool(self._option)

    def start_stage(self, name: str) -> None:
        """Start the stage `name` at fraction 0."""
        self._stage = name
        self.report_progress(0, 1)

    @contextmanager
    def track_subtask(self, index: int, subtask_count: int) -> Iterator[None]:
        """Report progress inside the context as subtask `index` of `subtask_count` equal ones."""
        self._subtask = index, subtask_count
        try:
            yield
            self.report_progress(1, 1)
        finally:
            self._subtask = 0, 1

    def report_progress(self, completed_count: int, total_count: int) -> None:
        """Report that `completed_count` of the `total_count` steps of the subtask are complete."""
        index, subtask_count = self._subtask
        fraction = (index + completed_count / total_count) / subtask_count
        if callable(self._option):
            self._option(self._stage, fraction)
        elif self._bar is not None:
            self._bar.set_description_str(self._stage, refresh=False)
            self._bar.update(fraction - self._bar.n)
        elif self._option or (self._option is None and self._should_display()):
            self._bar = tqdm(
                desc=self._stage,
                total=1,
                initial=fraction,
                miniters=0,
                leave=False,
                bar_format=_BAR_FORMAT,
            )

    def _should_display(self) -> bool:
        return time.monotonic() > self._display_time and bool(sys.stderr) and sys.stderr.isatty()

    def close(self) -> None:
        """Remove the progress bar, if one is displayed."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None
