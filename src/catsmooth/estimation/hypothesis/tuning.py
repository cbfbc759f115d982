"""Tuning constants of the tests. They affect power and speed, but never the type I error rate."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ResamplingTuning:
    """The constants, which were tuned on the development contrasts of benchmarks/contrasts.py.

    Attributes:
        decay_rates: The kernels are `exp(-rate * distance / s)`, where `s` is the standard
            deviation of the squared distance between two rows.
        landmark_count: The kernels are exact on this many distinct rows, and approximate on the
            others.
        max_nominal_features: A nominal column with more levels has common features for its rarer
            levels.
        max_ordinal_features: An ordinal column with more levels has common features for adjacent
            levels.
        max_second_side_features: `max_nominal_features` for the second side, where each feature
            costs a full pass over the table.
        second_side_component_count: The number of kernel principal components that represent a
            second side with several columns.
        pseudocount: The count that is added to a level before dividing by its proportion.
    """

    decay_rates: tuple[float, ...] = (1.0, 3.0)
    landmark_count: int = 512
    max_nominal_features: int = 256
    max_ordinal_features: int = 32
    max_second_side_features: int = 64
    second_side_component_count: int = 24
    pseudocount: float = 2.0


TUNING = ResamplingTuning()
