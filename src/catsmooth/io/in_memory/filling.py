"""Writing imputed values into a copy of the user's table, preserving its other cells and types."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

import numpy as np
lazy import narwhals.stable.v2 as nw
lazy import pyarrow as pa

from catsmooth.arrays import Bools, Ints
from catsmooth.data.factors import Factor
from catsmooth.data.labels import to_number
from catsmooth.data.schema import Schema, Variable
from catsmooth.errors import DataError
from catsmooth.io.encoding.label_matching import is_missing_label
from catsmooth.io.in_memory.columns import FRAME_LIBRARIES, detect_library
from catsmooth.io.in_memory.decoding import decode_rows
from catsmooth.io.input_types import NativeData
from catsmooth.io.sources import Source, is_scalar


def convert_to_column_format(
    column: Factor, dtype: str, variable: Variable, values: Sequence[Hashable]
) -> list[Hashable]:
    """Return the model's `values` of `variable` in the representation that `column` uses.

    For example, a model that was fitted to a file has the level "2" where a frame has 2.0.
    """
    labels = [label for label in column.labels.values if not is_missing_label(variable, label)]
    label_type = type(labels[0]) if labels else _infer_empty_column_type(column, dtype)
    if variable.bins is not None and variable.date_format is not None:
        is_text = label_type is str or (label_type is None and variable.date_format.is_text)
        date_format = variable.date_format._replace(is_text=is_text)
        if label_type is not None and not is_text:
            date_format = date_format._replace(has_time=issubclass(label_type, datetime))
        return [
            date_format.to_label(value) if isinstance(value, int | float) else value
            for value in values
        ]
    if variable.bins is not None:
        if label_type is str:
            return [str(value).replace(".", variable.bins.decimal_mark) for value in values]
        if label_type is int:
            return [round(value) for value in values]  # type: ignore[call-overload]
        return [_convert_label(value, label_type) for value in values]
    labels_by_code = dict(
        zip(variable.level_lookup.find_labels(tuple(labels)), labels, strict=True)
    )
    return [
        labels_by_code.get(
            variable.level_lookup.find_label(value), _convert_label(value, label_type)
        )
        for value in values
    ]


def _infer_empty_column_type(column: Factor, dtype: str) -> type | None:
    """Return the label type of a column whose values are all missing, or None if it is unknown."""
    if any(column.labels.values):  # The column has a missing-value token such as "NA".
        return str
    return float if "float" in dtype.lower() else None


def _convert_label(value: Hashable, label_type: type | None) -> Hashable:
    """Return `value` as a `str`, `float` or `int` if that is lossless, or else unchanged."""
    number = to_number(value)
    if label_type is str:
        return str(value)
    if number is not None and (label_type is float or (label_type is int and number % 1 == 0)):
        return label_type(number)
    return value


def fill_missing_labels(
    column: Factor, missing_mask: Bools, labels: Sequence[Hashable], label_indices: Ints
) -> Factor:
    """Return `column` with `labels[label_indices]` in the rows of `missing_mask`.

    The existing labels keep their order, and new labels follow them.
    """
    existing_labels = [label for label in column.labels.values if label is not None]
    new_codes = {
        label: code for code, label in enumerate(dict.fromkeys([*existing_labels, *labels]))
    }
    codes = np.array([new_codes.get(label, 0) for label in column.labels.values])[column.codes]
    codes[missing_mask] = np.array([new_codes[label] for label in labels])[label_indices]
    return Factor(column.labels._replace(values=tuple(new_codes)), codes)


def replace_columns(data: NativeData, source: Source, columns: Mapping[int, Factor]) -> NativeData:
    """Return a copy of `data`, which was opened as `source`, with `columns` replaced by index."""
    if source.container in FRAME_LIBRARIES:
        return _replace_frame_columns(data, source, columns)
    if isinstance(data, Mapping) and source.has_names:
        result = dict(data)
        for name, values in (_decode_columns(source, columns) if columns else {}).items():
            is_single_value = is_scalar(data[name]) and source.row_count == 1
            result[name] = values.tolist()[0] if is_single_value else values
        return result
    all_columns = source.factorize_columns(list(range(len(source.names)))).split_columns()
    table = _decode_columns(source, dict(enumerate(all_columns)) | dict(columns))
    if detect_library(data) == "numpy" and source.container == "numpy":
        is_castable = data.dtype == object or (data.dtype.kind == "f" and table.dtype != object)
        return (table.astype(data.dtype) if is_castable else table).reshape(data.shape)
    return table


def _decode_columns(source: Source, columns: Mapping[int, Factor]) -> NativeData:
    """Return `columns` in the container and the column types of `source`."""
    variables = tuple(
        Variable(
            source.names[index],
            labels.values or (None,),
            labels.is_ordered,
            dtype=source.get_dtype(index),
        )
        for index, (labels, _) in columns.items()
    )
    codes = np.column_stack([column.codes for column in columns.values()])
    return decode_rows(Schema(variables), codes, source.container)


def _replace_frame_columns(
    data: NativeData, source: Source, columns: Mapping[int, Factor]
) -> NativeData:
    """Return a copy of a pandas, polars or Arrow frame or series, with `columns` replaced."""
    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if frame is data:  # narwhals does not wrap a frame library's arrays or record batches.
        raise DataError(f"Cannot fill a {type(data).__name__}. Give a frame or a series.")
    if isinstance(frame, nw.Series):
        single_column = frame.alias(str(source.names[0])).to_frame().to_native()
        result = _replace_frame_columns(single_column, source, columns)
        return next(nw.from_native(result).iter_columns()).alias(frame.name).to_native()
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame.clone()
    if columns:
        names, replacements = frame.columns, _decode_columns(source, columns)
        if source.container == "pyarrow":
            replacements = _restore_dictionary_types(replacements, frame.to_native().schema)
        new_columns = nw.from_native(replacements, eager_only=True).iter_columns()
        frame = frame.with_columns(
            series.alias(names[index]) for index, series in zip(columns, new_columns, strict=True)
        )
    return frame.to_native()


def _restore_dictionary_types(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return `table` with the dictionary types of `schema`, whose widths narwhals ignores."""
    for index, name in enumerate(table.column_names):
        if pa.types.is_dictionary(dtype := schema.field(name).type):
            with suppress(pa.ArrowException):  # The new labels can overflow the index type.
                table = table.set_column(index, name, table[name].cast(dtype))
    return table
