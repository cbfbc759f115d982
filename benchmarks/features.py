"""Time subgroups, prediction, imputation, outliers and tests in each interface, at three sizes."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from common import build_parser, simulate_latent_classes
from interfaces import Job, Namespaces, print_timings

import catsmooth as cs

ROW_COUNTS = (250, 4_000, 40_000)


class Shape(NamedTuple):
    """The level count of each categorical column, and the number of numeric columns after them."""

    level_counts: list[int]
    numeric_count: int = 0


SHAPES = {
    "poll": Shape([2, 7, 4, 13, 3]),
    "records": Shape([2, 4, 9, 3, 17, 2], numeric_count=5),
    "questionnaire": Shape([2, 3] + [5] * 22),
}


DESIGN_OPTIONS = "weights=weights, strata=strata, clusters=clusters"
PREDICT_ARGUMENTS = "rows.csv --folds 0 --target"
JOBS = {
    "fit": Job("cs.fit(rows).model", "cs.CategoricalKDE().fit(rows)", "fit rows.csv -o fitted"),
    "fit with a design": Job(
        f"cs.fit(rows, {DESIGN_OPTIONS}).model",
        command="fit design.csv -o fitted --weight weights --strata strata --clusters clusters",
    ),
    "fit with missing values": Job(
        "cs.fit(incomplete, missing='unknown').model",
        command="fit incomplete.csv -o fitted --missing-unknown",
    ),
    "table by subgroup": Job(
        "estimate.table(c[0], by=c[1:4]).upper", command="table model c0 --by c1,c2,c3"
    ),
    "draws": Job("estimate.table(c[0], by=c[1:3]).draws(1000)"),
    "mean": Job(
        "estimate.mean(c[0], by=c[1:3], scores={no: 0, yes: 1})",
        command="mean model c0 --by c1,c2 --scores L0=0,L1=1",
    ),
    "contrast": Job(
        "estimate.contrast({c[0]: yes}, between={c[1]: [no, yes]}, by=c[2])",
        command="contrast model c0=L1 --between c1=L0,L1 --by c2",
    ),
    "poststratify": Job(
        "estimate.poststratify({c[0]: {no: 1, yes: 2}}).table(c[1], by=c[2]).upper",
        command="poststratify model census.csv --count people -o national",
    ),
    "surprises": Job("estimate.surprises()", command="surprises model"),
    "score": Job("estimate.logpmf(rows)", command="score model rows.csv"),
    "sample": Job("estimate.sample(len(rows))", command="sample model -n {row_count}"),
    "explain": Job("estimate.explain(rows)", command="score model rows.csv --explain"),
    "impute": Job("estimate.impute(incomplete)", command="impute model incomplete.csv"),
    "fit and impute": Job(
        "cs.fit(incomplete, missing='unknown').impute(incomplete)",
        "cs.KernelImputer().fit_transform(incomplete)",
        "impute incomplete.csv",
    ),
    "outliers": Job("cs.OutlierDetector().fit_predict(rows)", command="outliers rows.csv"),
    "classify": Job(
        "cs.KernelClassifier().fit(rows, classes).predict_proba(rows)",
        command=f"classify classes.csv {PREDICT_ARGUMENTS} classes",
    ),
    "regress": Job(
        "cs.KernelRegressor().fit(rows, values).predict_interval(rows)",
        command=f"regress values.csv {PREDICT_ARGUMENTS} values",
    ),
    "two-sample test": Job(
        "cs.two_sample_test(rows, other)", command="two-sample-test rows.csv other.csv"
    ),
    "independence test": Job(
        "cs.independence_test(rows, c[1:4], c[-1], given=c[0])",
        command="independence-test rows.csv c1,c2,c3 {last_column} --given c0",
    ),
}


def simulate_rows(shape: Shape, row_count: int) -> np.ndarray:
    """Return codes from five latent classes, followed by log-normal columns that depend on them."""
    rng = np.random.default_rng(11)
    codes = simulate_latent_classes(row_count, shape.level_counts, seed=11, class_count=5)
    signal = np.cos(codes) @ rng.normal(0, 0.3, (len(shape.level_counts), shape.numeric_count))
    return np.column_stack([codes, np.exp(signal + rng.normal(0, 0.4, signal.shape)).round(3)])


def build_frame(values: np.ndarray, shape: Shape) -> pd.DataFrame:
    """Return `values` as a frame with columns c0, c1, ... and category labels L0, L1, ..."""
    frame = pd.DataFrame(values).add_prefix("c")
    for name, level_count in zip(frame, shape.level_counts, strict=False):
        frame[name] = frame[name].map({code: f"L{code}" for code in range(level_count)})
    return frame


def prepare_inputs(shape: Shape, row_count: int) -> Namespaces:
    """Write the jobs' files to the current directory, and return each frame type's namespace."""
    rng = np.random.default_rng(12)
    rows, other = np.split(simulate_rows(shape, 2 * row_count), 2)
    incomplete = np.where(rng.random(rows.shape) < 0.06, np.nan, rows)
    arrays = {"rows": rows, "other": other, "incomplete": incomplete}
    frames = {name: build_frame(values, shape) for name, values in arrays.items()}
    values = np.sin(rows) @ rng.normal(size=rows.shape[1]) + rng.normal(size=row_count)
    targets = {"values": values, "classes": np.digitize(values, np.quantile(values, [0.5, 0.8]))}
    clusters = rng.integers(row_count // 10, size=row_count)
    design = {"weights": rng.gamma(4, size=row_count), "strata": clusters % 6, "clusters": clusters}

    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)
    for name, target in targets.items():
        frames["rows"].assign(**{name: target}).to_csv(f"{name}.csv", index=False)
    frames["rows"].assign(**design).to_csv("design.csv", index=False)
    pd.DataFrame({"c0": ["L0", "L1"], "people": [1, 2]}).to_csv("census.csv", index=False)

    label_variables = {"c": list(frames["rows"]), "no": "L0", "yes": "L1"}
    # In an array, labels are integers, which type inference may treat as ordinal.
    namespaces: dict[str, dict[str, Any]] = {
        "numpy": arrays | {"c": list(range(rows.shape[1])), "no": 0, "yes": 1},
        "pandas": frames | label_variables,
        "polars": {name: pl.from_pandas(frame) for name, frame in frames.items()} | label_variables,
    }
    for interface, namespace in namespaces.items():
        namespace |= (
            targets | design | {"cs": cs, "row_count": row_count, "last_column": namespace["c"][-1]}
        )
        cs.fit(namespace["rows"]).save(interface)
    cs.fit("rows.csv").save("model")
    return namespaces


def main() -> None:
    parser = build_parser(__doc__, SHAPES, has_data=False)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    jobs = {name: JOBS[name] for name in arguments.jobs}
    for shape in arguments.only:
        print_timings(shape, jobs, ROW_COUNTS, partial(prepare_inputs, SHAPES[shape]))


if __name__ == "__main__":
    main()
