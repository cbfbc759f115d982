"""Task execution in other processes, on a Dask cluster or any other executor."""

import hashlib
import io
import math
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

lazy from distributed import Client, Future

from catsmooth.arrays import split_range

type BatchRunner[Task, Result] = Callable[[SerializedPayload, Sequence[Task]], list[Result]]

# The target operation count of a batch of tasks. It takes about a second, which makes the
# scheduling overhead negligible.
_BATCH_OPERATIONS = 1e11
_MIN_BATCHES_PER_THREAD = 3
_MAX_BATCHES_PER_THREAD = 64
_MAX_CACHED_PAYLOADS = 32
# Dask warns about messages to the scheduler that exceed 10 MB.
_MESSAGE_BYTES = 2**23


class _CacheDroppingPickler(pickle.Pickler):
    """A pickler that omits the cached properties of catsmooth objects."""

    def reducer_override(self, value: Any) -> Any:
        value_type = type(value)
        if not value_type.__module__.startswith("catsmooth.") or not hasattr(value, "__dict__"):
            return NotImplemented
        constructor, arguments, *state = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        if state and isinstance(state[0], dict):
            state[0] = {
                name: item
                for name, item in state[0].copy().items()
                if not isinstance(getattr(value_type, name, None), cached_property)
            }
        return constructor, arguments, *state


class SerializedPayload:
    """The data that all tasks of a job share, pickled without any cached properties."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    @classmethod
    def from_object(cls, shared_data: object) -> SerializedPayload:
        """Return the payload that holds `shared_data`."""
        stream = io.BytesIO()
        _CacheDroppingPickler(stream, pickle.HIGHEST_PROTOCOL).dump(shared_data)
        return cls(stream.getvalue())

    def __reduce__(self) -> tuple[type[SerializedPayload], tuple[bytes]]:
        return SerializedPayload, (self.data,)

    def __sizeof__(self) -> int:
        """Return the size in bytes, which Dask uses to decide whether to move tasks."""
        return len(self.data)

    @cached_property
    def contents(self) -> Any:
        """The unpickled object."""
        return pickle.loads(self.data)


def batch_tasks[Task](
    tasks: Sequence[Task], operation_count: float, thread_count: int
) -> list[Sequence[Task]]:
    """Return `tasks` in batches: few enough to schedule cheaply, and equally many per thread."""
    per_thread = max(operation_count / _BATCH_OPERATIONS / thread_count, _MIN_BATCHES_PER_THREAD)
    batch_count = min(
        len(tasks), thread_count * math.ceil(min(per_thread, _MAX_BATCHES_PER_THREAD))
    )
    edges = [len(tasks) * index // max(batch_count, 1) for index in range(batch_count + 1)]
    return [tasks[start:stop] for start, stop in pairwise(edges)]


class DaskCluster:
    """A Dask client, with a least-recently-used cache of the payloads sent to its scheduler.

    A payload is the result of a task rather than scattered data. The scheduler can therefore
    recompute it when workers die, and an adaptive cluster with no workers scales up.
    """

    def __init__(self, client: Client) -> None:
        self.client = client
        self._payloads: dict[bytes, tuple[object, Future]] = {}
        self._lock = threading.Lock()

    @property
    def thread_count(self) -> int:
        """The number of worker threads in the cluster, at least 1."""
        return max(1, sum(self.client.nthreads().values()))

    def map[Task, Result](
        self,
        run_batch: BatchRunner[Task, Result],
        shared_data: object,
        batches: Sequence[Sequence[Task]],
    ) -> Iterator[list[Result]]:
        """Yield `run_batch(payload, batch)` in order. Dask reruns the tasks of a dead worker."""
        payload = self._get_payload(shared_data)
        keys = _create_task_keys("tasks", len(batches))
        opaque = [_Opaque(batch) for batch in batches]
        futures = deque(
            self.client.map(
                _run_wrapped_batch, opaque, key=keys, run_batch=run_batch, payload=payload
            )
        )
        try:
            while futures:  # Dropping a future frees its result, or cancels its task.
                yield futures.popleft().result()
        finally:
            futures.clear()

    def _get_payload(self, shared_data: object) -> Future:
        """Return the future of the payload of `shared_data`, sending it if it is not cached."""
        with self._lock:
            digest = next(
                (key for key, (sent, _) in self._payloads.items() if sent is shared_data), None
            )
            if digest is None:
                # Each batch of queries may pass an equal copy, so compare by content.
                data = SerializedPayload.from_object(shared_data).data
                digest = hashlib.sha256(data).digest()
            future = self._payloads.pop(digest)[1] if digest in self._payloads else self._send(data)
            self._payloads[digest] = shared_data, future
            if len(self._payloads) > _MAX_CACHED_PAYLOADS:
                del self._payloads[next(iter(self._payloads))]
            return future

    def _send(self, data: bytes) -> Future:
        """Submit `data` in chunks, and return the future of the reassembled payload."""
        byte_ranges = split_range(len(data), _MESSAGE_BYTES)
        chunks = [
            self.client.submit(_unwrap, _Opaque(data[byte_range]), key=key)
            for byte_range, key in zip(
                byte_ranges, _create_task_keys("bytes", len(byte_ranges)), strict=True
            )
        ]
        return self.client.submit(_join_chunks, *chunks, key=_create_task_keys("rows", 1)[0])


def _create_task_keys(name: str, count: int) -> list[tuple[str, int]]:
    """Return keys for a new task group, which Dask spreads evenly if it shares one input."""
    group = f"catsmooth-{name}-{os.urandom(16).hex()}"
    return [(group, index) for index in range(count)]


class _Opaque[Content]:
    """A wrapper that stops Dask from searching lists and tuples for keys, which is slow."""

    def __init__(self, value: Content) -> None:
        self.value = value


def _unwrap(chunk: _Opaque[bytes]) -> bytes:
    return chunk.value


def _join_chunks(*chunks: bytes) -> SerializedPayload:
    return SerializedPayload(b"".join(chunks))


def _run_wrapped_batch[Task, Result](
    batch: _Opaque[Sequence[Task]], run_batch: BatchRunner[Task, Result], payload: SerializedPayload
) -> list[Result]:
    return run_batch(payload, batch.value)
