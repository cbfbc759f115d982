"""Time `fit` and `sample` for each frame type, with a fixed bandwidth to isolate conversion."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from common import (
    format_duration,
    measure_seconds,
    print_header,
    print_row,
    simulate_latent_classes,
)

import catsmooth as cs

SHAPES = ((100, 4), (50, 10_000), (1_000_000, 6))


def build_frames(codes: np.ndarray) -> dict[str, object]:
    """Return `codes` converted to each frame type, by name."""
    strings = pd.DataFrame(np.array(["no", "maybe", "yes"], object)[codes]).rename(columns=str)
    return {
        "numpy integers": codes,
        "pandas integers": pd.DataFrame(codes),
        "pandas strings": strings,
        "pandas categoricals": strings.astype("category"),
        "polars strings": pl.from_pandas(strings),
        "Arrow strings": pa.table(strings),
    }


def main() -> None:
    cells: dict[str, list[str]] = {}
    for row_count, column_count in SHAPES:
        for name, data in build_frames(
            simulate_latent_classes(row_count, [3] * column_count)
        ).items():
            fit = partial(cs.fit, data, bandwidth=0.1)
            jobs = fit, partial(fit().sample, row_count)
            durations = (
                format_duration(measure_seconds(job, budget=0.2, warm_up=False)) for job in jobs
            )
            cells.setdefault(name, []).append(", ".join(durations))
    print_header(
        "Fit, sample", *(f"{row_count:,} x {column_count:,}" for row_count, column_count in SHAPES)
    )
    for name, times in cells.items():
        print_row(name, *times)


if __name__ == "__main__":
    main()
