"""Reading polygons from GeoJSON, and finding which of them are adjacent."""

import json
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from catsmooth.arrays import Bools, Floats, Ints
from catsmooth.data.distinct import group_by_keys
from catsmooth.data.factors import assign_codes
from catsmooth.data.labels import LabelIndex, format_label_list, to_python_scalar
from catsmooth.data.schema import Variable
from catsmooth.errors import DataError
from catsmooth.io.encoding.level_keys import match_keys
from catsmooth.io.input_types import TableInput
from catsmooth.io.readers.datafile import to_data_file

# A GeoJSON path or dict, or an object with `__geo_interface__`, such as a GeoDataFrame.
type GeometryInput = Any
# A parsed GeoJSON feature or geometry, whose members have not been validated.
type _JsonObject = Mapping[str, Any]
# The rings of one polygon, exterior first. Each ring is a sequence of positions.
type _Rings = Sequence[Sequence[Sequence[float]]]

_GEOJSON_START = re.compile(rb'\W{0,8}\s*\{.*"(features|FeatureCollection|Feature|Topology)"', re.S)
_SNIFFED_BYTES = 1 << 16
# Vertices are snapped to a grid of this fraction of the map's extent, to absorb rounding error.
_VERTEX_RESOLUTION = 2.0**-30


class Polygons(NamedTuple):
    """The rings of all features, concatenated. Features with the same key form one area.

    Attributes:
        keys: The distinct keys of the areas, as they appear in the geometry.
        level_codes: The variable's level code for each key, or a negative number if it has none.
        vertices: The `(vertex_count, 2)` x and y coordinates.
        ring_offsets: Ring `i` is `vertices[ring_offsets[i] : ring_offsets[i + 1]]`.
        ring_area_indices: The index in `keys` of each ring's area.
        ring_is_hole: Whether each ring is a hole in the last exterior ring before it.
    """

    keys: tuple[Hashable, ...]
    level_codes: Ints
    vertices: Floats
    ring_offsets: Ints
    ring_area_indices: Ints
    ring_is_hole: Bools


def is_geometry(data: TableInput) -> bool:
    """Return whether `data` is GeoJSON, as a path or a dict, or has `__geo_interface__`."""
    if isinstance(data, Mapping):
        return isinstance(data.get("type"), str)
    if (file := to_data_file(data)) is None:
        return hasattr(data, "__geo_interface__")
    name, path = file.files[0]
    try:
        with path.open("rb") as stream:
            file_prefix = stream.read(_SNIFFED_BYTES)
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror}.") from None
    return name.lower().endswith(".geojson") or _GEOJSON_START.match(file_prefix) is not None


def read_polygons(geometry: GeometryInput, variable: Variable) -> Polygons:
    """Return the polygons in `geometry`, keyed by the levels of `variable`.

    The key is the feature property with the variable's name. Without one, it is the feature id or
    the property that matches the most levels. A tie between different assignments is an error.
    """
    features = _load_features(geometry)
    keys, feature_area_indices = assign_codes(_select_keys(features, variable))
    rings: list[Floats] = []
    ring_areas, ring_is_hole = [], []
    for feature, area_index in zip(features, feature_area_indices.tolist(), strict=True):
        try:
            for polygon in _list_polygons(feature.get("geometry")):
                for ring_index, ring in enumerate(filter(len, polygon)):
                    rings.append(np.array(ring, np.float64)[:, [0, 1]])
                    ring_areas.append(area_index)
                    ring_is_hole.append(ring_index > 0)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise DataError(
                f"The geometry of {keys[area_index]!r} is not a valid polygon ({error}). Give a "
                "GeoJSON Polygon or MultiPolygon for each area."
            ) from None
    if not rings:
        raise DataError("The geometry has no polygons. Give a polygon for each area.")
    vertices, offsets = np.concatenate(rings), np.cumsum([0, *map(len, rings)])
    if (invalid_mask := ~np.isfinite(vertices).all(axis=1)).any():
        ring_index = int(offsets.searchsorted(invalid_mask.argmax(), "right")) - 1
        key = keys[ring_areas[ring_index]]
        raise DataError(
            f"The geometry of {key!r} has a missing or infinite coordinate. Correct it."
        )
    level_codes = match_keys(variable, keys)
    return Polygons(
        tuple(keys), level_codes, vertices, offsets, np.array(ring_areas), np.array(ring_is_hole)
    )


def find_adjacent_areas(polygons: Polygons) -> Ints:
    """Return the `(pair_count, 2)` indices in `polygons.keys` of areas that share a vertex.

    This is queen contiguity. Each pair is listed once, with the lower index first.
    """
    translated = polygons.vertices - polygons.vertices.min(axis=0)
    grid = np.rint(translated / (translated.max() * _VERTEX_RESOLUTION or 1)).astype(np.int64)
    distinct_vertices, vertex_index = group_by_keys(grid[:, 0] << 32 | grid[:, 1])
    area_index = np.repeat(polygons.ring_area_indices, np.diff(polygons.ring_offsets))
    # With `B` as the area-by-vertex incidence matrix, `B B'` is nonzero for adjacent areas.
    shape = len(polygons.keys), len(distinct_vertices)
    incidence = csr_array((np.ones(len(area_index)), (area_index, vertex_index)), shape)
    pairs = np.column_stack((incidence @ incidence.T).nonzero()).astype(np.intp)
    return pairs[pairs[:, 0] < pairs[:, 1]]


def _load_features(geometry: GeometryInput) -> list[_JsonObject]:
    """Return the features of `geometry`, concatenated if it has several files."""
    if (file := to_data_file(geometry)) is not None:
        features = []
        for name, path in file.files:
            try:
                content = json.loads(path.read_bytes())
            except (OSError, RecursionError, ValueError) as error:
                raise DataError(
                    f"Cannot read {name} as GeoJSON ({error}). Export it as GeoJSON in UTF-8."
                ) from None
            features += _extract_features(content)
        return features
    return _extract_features(getattr(geometry, "__geo_interface__", geometry))


def _extract_features(content: object) -> list[_JsonObject]:
    """Return the features of a FeatureCollection or a Feature, or raise `DataError`."""
    if isinstance(content, Mapping):
        features = [content] if content.get("type") == "Feature" else content.get("features")
        if isinstance(features, list | tuple) and features:
            features = [getattr(feature, "__geo_interface__", feature) for feature in features]
            if all(
                isinstance(feature, Mapping)
                and isinstance(feature.get("properties") or {}, Mapping)
                for feature in features
            ):
                return features
    raise DataError(
        "The geometry is not a GeoJSON FeatureCollection with at least one feature. Give one, as a "
        "path, a dict or an object with __geo_interface__. Convert TopoJSON and shapefiles first."
    )


def _list_polygons(geometry: _JsonObject | None) -> Sequence[_Rings]:
    """Return the coordinates of each polygon in one feature's geometry."""
    if geometry is None:
        return []
    match geometry["type"]:
        case "Polygon":
            return [geometry["coordinates"]]
        case "MultiPolygon":
            return geometry["coordinates"]
        case "GeometryCollection":  # Clipping leaves lines and points beside the polygons.
            members = (member for member in geometry["geometries"] if "Polygon" in member["type"])
            return [polygon for member in members for polygon in _list_polygons(member)]
    raise ValueError(f"its type is {geometry['type']!r}")


def _select_keys(features: Sequence[_JsonObject], variable: Variable) -> list[Hashable]:
    """Return each feature's key, which identifies its level of `variable`."""
    properties = [feature.get("properties") or {} for feature in features]
    names = list(dict.fromkeys(name for entry in properties for name in entry))
    if (index := LabelIndex(names).find_name(variable.name)) is not None:
        keys = [_to_key(entry.get(names[index])) for entry in properties]
    else:
        candidates = {
            repr(name): [_to_key(entry.get(name)) for entry in properties] for name in names
        }
        candidates["the feature id"] = [_to_key(feature.get("id")) for feature in features]
        keys = _select_matching_keys(candidates, variable, names)
    if None in keys:
        raise DataError(
            f"Feature {keys.index(None) + 1:,} of the geometry has no key for {variable.name!r}. "
            "Give it one, or remove the feature."
        )
    return keys


def _select_matching_keys(
    candidates: Mapping[str, list[Hashable]], variable: Variable, property_names: Sequence[str]
) -> list[Hashable]:
    """Return the keys of the candidate property that matches the most levels of `variable`."""
    feature_codes, match_counts = {}, {}
    for name, keys in candidates.items():
        distinct_keys, key_index = assign_codes(keys)
        codes = np.where(
            [key is None for key in distinct_keys], -1, match_keys(variable, distinct_keys)
        )
        feature_codes[name], match_counts[name] = codes[key_index], np.count_nonzero(codes >= 0)
    max_count = max(match_counts.values())
    if not max_count:
        raise DataError(
            f"The geometry has no property {variable.name!r}, and neither its feature ids nor its "
            f"properties ({format_label_list(property_names) or 'none'}) match that column's "
            f"levels ({format_label_list(variable.levels, 4)}). Add a property {variable.name!r} "
            "that holds them."
        )
    best_name, *tied_names = (name for name, count in match_counts.items() if count == max_count)
    for tied_name in tied_names:
        if not np.array_equal(feature_codes[best_name], feature_codes[tied_name]):
            raise DataError(
                f"In the geometry, both {best_name} and {tied_name} match the levels of "
                f"{variable.name!r}, but for different features. Name the key property "
                f"{variable.name!r}."
            )
    return candidates[best_name]


def _to_key(value: object) -> Hashable:
    """Return a property value as a label, or None if it is a list or an object."""
    return to_python_scalar(value) if isinstance(value, Hashable) else None
