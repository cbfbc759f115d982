"""The size thresholds of the file readers. They are internal, and not options of `DataFile`."""

from dataclasses import dataclass

from catsmooth.io.readers.datafile import DataFile

# Numeric columns are rounded once the data has more distinct rows than this.
MAX_DISTINCT_ROWS = 1 << 19


@dataclass(frozen=True, kw_only=True)
class ReaderSettings:
    """The thresholds that choose a reading algorithm and bound its memory.

    Attributes:
        min_duckdb_bytes: The size of a text file above which DuckDB is faster than Python.
        max_distinct_sample_rows: DuckDB groups the rows only if its initial sample has at most this
            many distinct rows. Otherwise it streams them.
        max_distinct_rows: The number of distinct rows above which numeric columns are rounded.
        small_file_bytes: The size up to which a data set is cheap to group by every column.
        labeled_chunk_cells: The cells read at once from an SPSS, Stata or SAS file. In a compressed
            file, each chunk costs a pass over all earlier rows, so chunks are large.
        block_size: The characters or cells read at once from text or a workbook. None means
            `BLOCK_SIZE`.
        batch_size: The rows requested at once from Arrow or DuckDB when counting. None means
            `compute_batch_size` of the column count.
    """

    min_duckdb_bytes: int = 16 << 20
    max_distinct_sample_rows: int = 150_000
    max_distinct_rows: int = MAX_DISTINCT_ROWS
    small_file_bytes: int = 4 << 20
    labeled_chunk_cells: int = 1 << 22
    block_size: int | None = None
    batch_size: int | None = None


@dataclass(frozen=True, kw_only=True)
class ConfiguredDataFile(DataFile):
    """A `DataFile` that is read with the given `settings` instead of the defaults."""

    settings: ReaderSettings


def get_reader_settings(file: DataFile) -> ReaderSettings:
    """Return the settings with which `file` is read."""
    return file.settings if isinstance(file, ConfiguredDataFile) else ReaderSettings()
