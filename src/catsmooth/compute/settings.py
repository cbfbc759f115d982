"""Block sizes and thresholds of the criterion algorithms. They affect speed, not results."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExecutionSettings:
    """How an algorithm splits its computation, and when it uses threads or compiled loops.

    Attributes:
        chunk_cells: A larger table is updated in chunks of this size, which fit in the CPU cache.
        min_threaded_cells: From this cell count on, a table's chunks are updated on threads.
        tile_rows: The number of source rows in a tile.
        min_compiled_pairs: From this many query-source pairs on, tiles are summed with Numba.
        min_compiled_words: Up to this many word comparisons, NumPy counts Hamming distances before
            Numba could be imported.
        max_histogram_queries: The maximum number of queries in one histogram task.
        max_histogram_bins: The maximum size of a dense histogram of distances by level count.
    """

    chunk_cells: int = 2**14
    min_threaded_cells: int = 2**19
    tile_rows: int = 512
    min_compiled_pairs: int = 2**21
    min_compiled_words: float = 2e8
    max_histogram_queries: int = 1024
    max_histogram_bins: float = 2**17


DEFAULT_EXECUTION = ExecutionSettings()
