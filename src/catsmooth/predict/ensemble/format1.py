"""Converts the default classifier in a model file of format 1 to the current format."""

import numpy as np

from catsmooth.arrays import Floats
from catsmooth.io.model_files.archive import StateDict, get_validated_array
from catsmooth.predict.ensemble.additive_design import AdditiveDesign
from catsmooth.predict.ensemble.boosting import ObliviousTrees
from catsmooth.predict.ensemble.covariate_patterns import CovariatePatterns
from catsmooth.predict.ensemble.embedding import (
    CoordinateTable,
    Embedding,
    build_binary_table,
    build_indicator_tables,
    build_step_tables,
    compute_level_proportions,
    concatenate_tables,
)
from catsmooth.predict.ensemble.numeric_scaling import NumericScaler
from catsmooth.predict.labeled_rows import LabeledRows
from catsmooth.predict.query_rows import find_distinct_rows

# Format 1 models were fitted with these constants, which their files do not contain.
_MAX_INDICATORS = 256
_MAX_STEPS = 24
_INTERCEPT_SCALE = 3.0
_NADARAYA_WATSON_MEAN_DISTANCE = 8.0
_NADARAYA_WATSON_FLOOR = 0.01


def migrate_record(record: StateDict, data: LabeledRows) -> StateDict:
    """Return a format 1 `record` with the fields that `StackedEnsemble.from_dict` reads.

    Format 1 has exponential kernels, and a score for both classes of a binary target. It has no
    numeric features, boosted trees or background sample. Its `trees` field holds the partitions.
    """
    order = np.arange(len(find_distinct_rows(data.features, data.schema)[0]))
    patterns = CovariatePatterns(data, order)
    tables, variances = [], []
    level_counts = zip(data.space.sizes, data.space.ordinal_level_counts, strict=True)
    for index, (level_count, ordinal_level_count) in enumerate(level_counts):
        codes = patterns.features.codes[:, index]
        proportions = compute_level_proportions(codes, patterns.weights, level_count)
        for table in _build_tables(index, proportions, ordinal_level_count):
            tables.append(table)
            variances.append(proportions @ (table.values[1:] - table.values[0]) ** 2)
    empty_scaler = NumericScaler.fit(np.empty((0, 0)))
    embedding = Embedding(
        data.schema, np.empty(0, np.intp), empty_scaler, *concatenate_tables(tables), 0
    )
    mean_distance = (
        2 * get_validated_array(record, "stretch", len(tables), minimum=0) @ np.array(variances)
    )
    class_rate = _NADARAYA_WATSON_MEAN_DISTANCE / max(mean_distance, 1e-12)
    stacking_weights = get_validated_array(record, "shares", 3, minimum=0)

    def convert_to_outputs(class_scores: Floats) -> Floats:
        return np.diff(class_scores) if patterns.class_count == 2 else class_scores

    return record | {
        "order": order,
        **AdditiveDesign(embedding, _INTERCEPT_SCALE, np.empty(0)).to_dict(),
        "base": stacking_weights[0] * convert_to_outputs(record["base"]).T,
        "trees": ObliviousTrees.create_empty(patterns.output_count).to_dict(),
        "vote": np.array([class_rate, _NADARAYA_WATSON_FLOOR]),
        "tails": [0, 0],
        "partitions": record["trees"],
        "weights": np.ascontiguousarray(convert_to_outputs(record["weights"]).swapaxes(1, 2)),
        "votes": True,
        "shares": stacking_weights[1:],
        "offsets": convert_to_outputs(record["offsets"]),
        "stand_ins": None,
    }


def _build_tables(
    variable_index: int, proportions: Floats, ordinal_level_count: int
) -> list[CoordinateTable]:
    """Return the coordinates that format 1 gave one variable."""
    levels = np.flatnonzero(proportions)
    if len(levels) < 2:
        return []
    if len(proportions) == 2:
        return [build_binary_table(variable_index, proportions)]
    ordinal_levels = levels[levels < ordinal_level_count]
    if ordinal_level_count <= 2 or len(ordinal_levels) < 2:
        by_frequency = levels[np.argsort(-proportions[levels], kind="stable")]
        return build_indicator_tables(variable_index, proportions, by_frequency[:_MAX_INDICATORS])
    thresholds = np.arange(ordinal_levels[0], ordinal_levels[-1])
    if len(thresholds) > _MAX_STEPS:
        known_proportion = proportions[:ordinal_level_count].sum()
        probabilities = np.linspace(0, 1, _MAX_STEPS + 2)[1:-1] * known_proportion
        quantile_levels = np.searchsorted(np.cumsum(proportions), probabilities)
        thresholds = np.unique(quantile_levels.clip(max=thresholds[-1]))
    return build_step_tables(variable_index, proportions, ordinal_level_count, thresholds)
