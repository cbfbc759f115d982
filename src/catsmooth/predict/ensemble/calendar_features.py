"""Calendar features, such as weekday and season, that the ensemble derives from date columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from catsmooth.arrays import Floats, Ints
from catsmooth.compute.workers import Workers
from catsmooth.data.schema import ABSENT, Schema, Variable
from catsmooth.io.encoding.queries import Query
from catsmooth.io.model_files.archive import StateDict, check_invariant
from catsmooth.predict.ensemble.model import StackedEnsemble
from catsmooth.predict.extrapolation import Extrapolation
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.method import PredictionMethod
from catsmooth.predict.tuning import TUNING

_DAYS_PER_YEAR = 365.2425
_RADIANS_PER_DAY = 2 * np.pi / _DAYS_PER_YEAR


def _compute_day_of_month(days: Floats) -> Floats:
    """Return the zero-based day of the month of `days` since 1970-01-01, or NaN for NaN."""
    dates = np.floor(np.nan_to_num(days)).clip(-1e9, 1e9).astype("datetime64[D]")
    return np.where(np.isnan(days), np.nan, (dates - dates.astype("datetime64[M]")).astype(float))


class _CalendarFeature(NamedTuple):
    """A function of days since 1970-01-01 that repeats after `period` days, or never if that is 0.

    A feature that is not numeric has a level for each of its training values.
    """

    compute: Callable[[Floats], Floats]
    period: float
    is_numeric: bool

    def is_estimable(self, days: Floats, observation_count: float) -> bool:
        """Return whether the feature varies and recurs in the training `days`.

        The days must span `min_periods` periods, so that the feature is not confounded with a
        trend. A categorical feature also needs that many observations per level.
        """
        value_count = len(np.unique(self.compute(days).round(6)))
        has_repeats = self.is_numeric or observation_count >= TUNING.min_periods * value_count
        spans_periods = np.ptp(days) >= TUNING.min_periods * self.period
        return bool(value_count > 1 and has_repeats and spans_periods)


# The keys are saved in model files.
_FEATURES = {
    "weekday": _CalendarFeature(lambda days: np.floor(days) % 7, 7, False),
    "season cosine": _CalendarFeature(
        lambda days: np.cos(_RADIANS_PER_DAY * days), _DAYS_PER_YEAR, True
    ),
    "season sine": _CalendarFeature(
        lambda days: np.sin(_RADIANS_PER_DAY * days), _DAYS_PER_YEAR, True
    ),
    "day of month": _CalendarFeature(_compute_day_of_month, _DAYS_PER_YEAR / 12, True),
    "time of day": _CalendarFeature(lambda days: days % 1, 1, True),
    "day": _CalendarFeature(np.floor, 0, False),
}


@dataclass(frozen=True, eq=False)
class CalendarExpansion:
    """Appends calendar features to rows.

    Attributes:
        data: The training rows, without calendar features.
        features: For each feature, the index of its date variable and its key in `_FEATURES`.
    """

    data: LabeledRows
    features: list[tuple[int, str]]

    @classmethod
    def from_data(cls, data: LabeledRows) -> CalendarExpansion:
        """Return the expansion with every feature that can be estimated from `data`."""
        features = []
        for variable_index, column in zip(
            data.schema.numeric_indices, data.features.numbers.T, strict=True
        ):
            known_mask = ~np.isnan(column)
            if not data.schema.variables[variable_index].is_temporal or not known_mask.any():
                continue
            days, observation_count = column[known_mask], data.rows.counts[known_mask].sum()
            features += [
                (variable_index, name)
                for name, feature in _FEATURES.items()
                if feature.is_estimable(days, observation_count)
            ]
        return cls(data, features)

    @cached_property
    def expanded_data(self) -> LabeledRows:
        """The training rows in their original order, with calendar features before the target."""
        data, variables = self.data, []
        for (variable_index, name), levels in zip(self.features, self._levels, strict=True):
            date = data.schema.variables[variable_index]
            missing_level = (None,) * date.has_missing
            if levels is None:
                # The ensemble only checks that a numeric variable has bins, so the date's will do.
                variables.append(Variable((date.name, name), (0, *missing_level), True, date.bins))
            else:
                variables.append(Variable((date.name, name), (*levels.tolist(), *missing_level)))
        codes, values = self.expand_query(data.features)
        if data.target.bins:
            values = np.column_stack([values, data.target_values])
        schema = Schema((*data.schema.variables, *variables, data.target))
        codes = np.column_stack([codes, data.labels])
        return LabeledRows(replace(data.rows, schema=schema, codes=codes, numbers=values))

    @cached_property
    def source_variables(self) -> Ints:
        """The index of the original variable behind each expanded variable."""
        date_variables = [variable_index for variable_index, _ in self.features]
        return np.array([*range(len(self.data.schema.level_counts)), *date_variables])

    def expand_query(self, query: Query) -> Query:
        """Return `query` with the calendar features appended. An unseen level is `ABSENT`."""
        code_columns, numeric_columns = [query.codes], [query.numbers]
        for (variable_index, name), levels in zip(self.features, self._levels, strict=True):
            values = self._compute_feature(query, variable_index, name)
            if levels is None:
                numeric_columns.append(values)
                codes, level_count = np.zeros(len(values), np.intp), 1
            else:
                level_count = len(levels)
                codes = levels.searchsorted(values).clip(max=level_count - 1)
                codes[levels[codes] != values] = ABSENT
            has_missing = self.data.schema.variables[variable_index].has_missing
            missing_code = level_count if has_missing else ABSENT
            code_columns.append(np.where(np.isnan(values), missing_code, codes))
        return Query(
            np.column_stack(code_columns).astype(np.int32), np.column_stack(numeric_columns)
        )

    @cached_property
    def _levels(self) -> list[Floats | None]:
        """The sorted training values of each categorical feature, and None for a numeric one."""
        levels = []
        for variable_index, name in self.features:
            values = self._compute_feature(self.data.features, variable_index, name)
            levels.append(
                None if _FEATURES[name].is_numeric else np.unique(values[~np.isnan(values)])
            )
        return levels

    def _compute_feature(self, query: Query, variable_index: int, name: str) -> Floats:
        days = query.numbers[:, self.data.schema.numeric_indices.index(variable_index)]
        return _FEATURES[name].compute(days)


@dataclass(eq=False)
class CalendarEnsemble(PredictionMethod):
    """An ensemble fitted with calendar features, which accepts and describes the original ones."""

    calendar: CalendarExpansion
    ensemble: StackedEnsemble

    def __post_init__(self) -> None:
        self.data = self.calendar.data
        if (background := self.ensemble.background) is not None:
            schema = self.data.schema
            self.background = Query(
                background.codes[:, : len(schema.level_counts)],
                background.numbers[:, : len(schema.numeric_indices)],
            )

    @property
    @override
    def expanded_schema(self) -> Schema:
        return self.ensemble.data.schema

    @cached_property
    def bandwidth(self) -> Floats:  # type: ignore[override]
        """Each variable's bandwidth. A date's is multiplied by those of its calendar features."""
        bandwidth = np.ones(len(self.data.schema.level_counts))
        np.multiply.at(bandwidth, self.calendar.source_variables, self.ensemble.bandwidth)
        return bandwidth

    @override
    def compute_non_kernel_importance(self, query: Query) -> Floats:
        importance = self.ensemble.compute_non_kernel_importance(self.calendar.expand_query(query))
        return np.bincount(self.calendar.source_variables, importance)

    @override
    def predict_scores(self, query: Query, workers: Workers) -> Floats:
        return self.ensemble.predict_scores(self.calendar.expand_query(query), workers)

    @override
    def extrapolate(self, query: Query, workers: Workers) -> Extrapolation:
        return self.ensemble.extrapolate(self.calendar.expand_query(query), workers)

    @override
    def compute_log_kernel_weights(self, query: Query) -> Floats:
        return self.ensemble.compute_log_kernel_weights(self.calendar.expand_query(query))

    @override
    def to_dict(self) -> StateDict:
        return self.ensemble.to_dict() | {"calendar": list(map(list, self.calendar.features))}

    @classmethod
    @override
    def from_dict(cls, record: StateDict, data: LabeledRows) -> PredictionMethod:
        """Return the saved method, which is a `StackedEnsemble` if it has no calendar features."""
        features = [(int(index), name) for index, name in record.get("calendar", ())]
        if not features:
            return StackedEnsemble.from_dict(record, data)
        is_valid = all(index in data.schema.bins and name in _FEATURES for index, name in features)
        check_invariant(is_valid, "calendar")
        calendar = CalendarExpansion(data, features)
        return cls(calendar, StackedEnsemble.from_dict(record, calendar.expanded_data))
