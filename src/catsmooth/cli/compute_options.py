"""The options for threads and distributed computation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

lazy from distributed import Client

from catsmooth.cli.options import Jobs, define_option_group
from catsmooth.compute.workers import Workers
from catsmooth.errors import OptionError

_CONNECT_TIMEOUT_SECONDS = 10


@define_option_group("Computing", 5)
@dataclass(frozen=True, kw_only=True)
class ComputeOptions:
    """The threads or the Dask cluster that run the computation.

    Attributes:
        scheduler: The address of a Dask scheduler, whose workers then run the computation.
    """

    jobs: Jobs = None
    scheduler: str | None = None

    @contextmanager
    def create_workers(self) -> Iterator[Workers]:
        """Yield the workers, which show the progress of a long computation on a terminal."""
        if self.scheduler is None:
            yield Workers(self.jobs, progress=None)
            return
        with _connect_client(self.scheduler) as client:
            yield Workers(self.jobs, client, progress=None)


def _connect_client(address: str) -> Client:
    """Return a Dask client that is connected to the scheduler at `address`."""
    try:
        from distributed.comm import get_address_host_port
    except ImportError:
        raise OptionError(
            '--scheduler needs Dask. In catsmooth\'s source directory, run: pip install ".[dask]"'
        ) from None
    try:
        # Validate the address first, because a client with a malformed one hangs at exit.
        get_address_host_port(address)
        return Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(
            f"No Dask scheduler answers at {address!r} ({error}). Check --scheduler."
        ) from error
