"""Pairs of populations, built from the public data sets, for hypothesis_tests.py.

There are three kinds. `groups` splits a data set by one of its columns. `synthetic` compares real
rows with rows whose columns are shuffled within classes, as a naive Bayes generator would produce.
`edited` recodes one column in 30% of the rows, as a bug in a data pipeline might.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import get_dataset_name, get_numeric_columns, read_dataset


class Contrast(NamedTuple):
    """A pair of populations.

    `column` is the grouping column, the class column or the edited column, depending on `kind`. An
    empty name means the data set's target.
    """

    kind: str
    path: str
    column: str

    @property
    def name(self) -> str:
        """The label of the contrast's table row."""
        return f"{get_dataset_name(Path(self.path))}, {self.kind}: {self.column or 'target'}"


# The hypothesis tests' constants were tuned on these contrasts.
DEVELOPMENT_CONTRASTS = [
    Contrast("groups", "classify/breast_cancer.csv", "Class"),
    Contrast("groups", "classify/tic_tac_toe.csv", "Class"),
    Contrast("groups", "surveys/ces11.csv", "abortion"),
    Contrast("groups", "surveys/ess10_norway.csv", "female"),
    Contrast("groups", "populations/nesarc_marital.csv", "married"),
    Contrast("groups", "populations/cps_earnings.csv", "gender"),
    Contrast("groups", "molecules/bbbp_morgan1024.csv.gz", ""),
    Contrast("groups", "mixed/mortgages.csv", "single"),
    Contrast("synthetic", "classify/soybean.csv", "precip"),
    Contrast("synthetic", "surveys/ess10_norway.csv", "female"),
    Contrast("synthetic", "populations/cps_earnings.csv", "gender"),
    Contrast("synthetic", "mixed/mortgages.csv", "deny"),
    Contrast("edited", "classify/soybean.csv", "temp"),
    Contrast("edited", "surveys/ces11.csv", "education"),
]
# The evaluation contrasts, which were fixed before any of them was run.
CONTRASTS = [
    Contrast("groups", "classify/house_votes.csv", "immigration"),
    Contrast("groups", "classify/car.csv", "safety"),
    Contrast("groups", "classify/splice.csv", "attribute_1"),
    Contrast("groups", "classify/mushroom.csv", "cap-shape"),
    Contrast("groups", "surveys/bfi.csv", "gender"),
    Contrast("groups", "surveys/gss2018_spending.csv", "sex"),
    Contrast("groups", "populations/gss_vocabulary.csv", "gender"),
    Contrast("groups", "populations/crash_injury.csv", "airbag"),
    Contrast("groups", "populations/wives_insurance.csv", "husband_covers"),
    Contrast("groups", "populations/acs_education.csv.gz", "male"),
    Contrast("groups", "molecules/bace_morgan1024.csv.gz", ""),
    Contrast("groups", "mixed/churn.csv", "churn"),
    Contrast("groups", "mixed/college_distance.csv", "urban"),
    Contrast("groups", "mixed/heart_cleveland.csv", "sex"),
    Contrast("synthetic", "classify/house_votes.csv", "Class"),
    Contrast("synthetic", "classify/mushroom.csv", "class"),
    Contrast("synthetic", "surveys/bfi.csv", "gender"),
    Contrast("synthetic", "surveys/gss2018_spending.csv", "sex"),
    Contrast("synthetic", "populations/crash_injury.csv", "sex"),
    Contrast("synthetic", "mixed/pima.csv", "class"),
    Contrast("edited", "classify/nursery.csv", "health"),
    Contrast("edited", "surveys/gss2018_spending.csv", "degree"),
    Contrast("edited", "populations/wives_insurance.csv", "region"),
    Contrast("edited", "mixed/credit_approval.csv", "A9"),
]
EDITED_FRACTION = 0.3
RESAMPLED_ROW_COUNT = 50_000


class Populations(NamedTuple):
    """Two frames of typed columns: ordered and unordered categoricals, and floats."""

    first: pd.DataFrame
    second: pd.DataFrame


def build_populations(data_directory: Path, contrast: Contrast) -> Populations:
    """Return the two populations that `contrast` describes."""
    rng = np.random.default_rng(0)
    frame, roles = read_typed_frame(data_directory / contrast.path, rng)
    column = contrast.column or roles["target"]
    if contrast.kind == "groups":
        first_level, second_level = frame[column].value_counts().index[:2]
        features = frame.drop(columns=column)
        return Populations(
            features[frame[column] == first_level], features[frame[column] == second_level]
        )
    second = frame.copy()
    if contrast.kind == "edited":
        is_edited = rng.random(len(frame)) < EDITED_FRACTION
        second.loc[is_edited, column] = frame[column].value_counts().index[0]
        return Populations(frame, second)
    classes = frame[column].cat.codes.to_numpy()
    class_sorted_rank = classes.argsort(kind="stable").argsort()
    for name in frame:
        shuffled_within_classes = np.lexsort((rng.random(len(frame)), classes))
        second[name] = frame[name].array[shuffled_within_classes[class_sorted_rank]]
    return Populations(frame, second)


def read_typed_frame(path: Path, rng: np.random.Generator) -> tuple[pd.DataFrame, dict]:
    """Return a data set with typed columns, and its roles. A table of counts is sampled to rows."""
    frame, roles = read_dataset(path)
    if "count" in roles:
        counts = frame.pop(roles["count"]).astype(float).to_numpy()
        frame = frame.iloc[rng.choice(len(frame), RESAMPLED_ROW_COUNT, p=counts / counts.sum())]
    frame = frame.drop(columns=roles.get("weight", [])).reset_index(drop=True)
    numeric = get_numeric_columns(roles)
    ordinal_levels = roles.get("ordered") or {}
    columns = {
        name: column.astype(float)
        if name in numeric
        else column.astype(pd.CategoricalDtype(ordinal_levels.get(name), name in ordinal_levels))
        for name, column in frame.items()
    }
    return pd.DataFrame(columns), roles
