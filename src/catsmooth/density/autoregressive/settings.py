"""Tuned constants for fitting the autoregressive model. No saved model depends on them.

They were tuned on the validation splits of the binary benchmark sets, on subsamples of those and
of the survey and classification sets, and on simulated latent classes and Markov chains.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class PriorSettings:
    """The Gaussian prior precision of each array in `NetworkParameters`, and the hyperpriors.

    Attributes:
        pair_weights: The initial value of the overall precision of the pair weights.
        output_block_degrees: The hyperprior degrees of freedom of each output block's precision
            around the overall precision. Fewer degrees allow more variation.
        block_pair_degrees: The degrees of freedom of each pair of blocks around its output block.
        single_weight_degrees: The degrees of freedom of each weight around its pair of blocks.
    """

    intercepts: float = 1.0
    table_coefficients: float = 1.0
    rare_count_weights: float = 20.0
    biases: float = 2.0
    encoders: float = 1.0
    decoders: float = 3.0
    pair_weights: float = 10.0
    output_block_degrees: float = 8.0
    block_pair_degrees: float = 2.5
    single_weight_degrees: float = 4.0


@dataclass(frozen=True)
class AdamSettings:
    """The settings of the Adam optimizer that trains the networks.

    Attributes:
        learning_rate: The peak learning rate, for up to `full_rate_steps` steps and up to
            `full_rate_blocks` blocks that are not nearly constant.
        block_count_exponent: With more blocks, the rate falls as this power of their number.
        hidden_rate_multiplier: The multiplier of the hidden layer's learning rate.
        full_rate_examples: With more training examples, non-binary blocks get a lower rate.
        min_non_binary_multiplier: The lower bound of the rate multiplier of non-binary blocks.
        first_moment_decay: Adam's beta 1.
        second_moment_decay: Adam's beta 2.
        prior_update_count: The number of intervals after which the priors may be re-estimated.
    """

    learning_rate: float = 0.25
    full_rate_steps: int = 200
    full_rate_blocks: int = 40
    block_count_exponent: float = 0.6
    hidden_rate_multiplier: float = 0.5
    full_rate_examples: int = 2500
    min_non_binary_multiplier: float = 0.5
    first_moment_decay: float = 0.8
    second_moment_decay: float = 0.98
    prior_update_count: int = 16


@dataclass(frozen=True)
class ComputeBudget:
    """The size of the networks and the length of their training.

    Costs are in estimated core-seconds. The value count of the data is rows times variables.

    Attributes:
        min_batch_size: The batch size grows from this to `max_batch_size`, so that an epoch has at
            most `max_batches_per_epoch` steps. Large batches cost less per row and release the GIL.
        epochs: The number of epochs at each of `epoch_value_counts`, interpolated in between.
        max_extra_visits: The number of examples that an optimizer may visit beyond one epoch.
        extra_visits_per_block: A second limit on that number, per block of the network.
        cost_range: The minimum and maximum budget of all the networks together.
        cost_per_value: The budget per value of the data.
        warm_step_fraction: The fraction of the steps that a warm-started refit takes.
        dependency_networks: The number of dependency networks, and their fraction of the steps.
        large_sample_dependency_networks: Replaces `dependency_networks` in a large sample, where
            half of the rows are about as informative as all of them.
        large_sample_rows: The distinct rows that a large sample has at least, in total and per
            level.
        pair_weight_limits: The lower and upper bounds of a network's allowance of pair weights,
            and the allowance per value of the data.
        hidden_sizes: Pairs of a number of hidden units and the largest value count that uses it.
        attenuation: The limit of `Architecture.attenuation`, and the number of blocks at which it
            reaches half of that limit.
    """

    network_count: int = 4
    min_batch_size: int = 256
    max_batch_size: int = 1024
    max_batches_per_epoch: int = 64
    epochs: tuple[float, float] = 7.0, 11.0
    epoch_value_counts: tuple[float, float] = 2e5, 1e6
    min_steps: int = 50
    max_steps: int = 1200
    max_extra_visits: int = 400_000
    extra_visits_per_block: int = 3000
    cost_range: tuple[float, float] = 1.4, 16.0
    cost_per_value: float = 8e-6
    warm_step_fraction: float = 0.25
    dependency_networks: tuple[int, float] = 4, 0.6
    large_sample_dependency_networks: tuple[int, float] = 2, 0.8
    large_sample_rows: tuple[int, int] = 3000, 20
    pair_weight_limits: tuple[int, int, int] = 2**16, 2**21, 3
    max_segments: int = 12
    hidden_sizes: tuple[tuple[int, float], ...] = (8, 2e4), (16, 3e5), (32, math.inf)
    attenuation: tuple[float, float] = 0.35, 40


@dataclass(frozen=True)
class SmoothingSettings:
    """The settings of the bandwidth search and of held-out scores.

    Attributes:
        max_queries: The number of held-out rows on which the search scores the kernel.
        max_sources: The number of training rows that the kernel is centered on in the search.
        initial_points: Candidate starting points, each a log bandwidth and the two
            `KernelParameters.powers`.
        min_powers: The bounds below which the kernel would blur the network's associations.
        shrinkage: The weight of the prior that shrinks the bandwidths toward their mean.
        min_gain: The gain in nats, over all the queries, above which the kernel is included.
        max_error_penalty: The cap, in nats, on the penalty of two standard errors of that gain.
        scoring_damping: The fraction of a Newton step that makes held-out scores nearly unbiased.
        search_damping: The fraction used in the search, which must not be biased toward the kernel.
    """

    max_queries: int = 512
    max_sources: int = 32_768
    initial_points: tuple[tuple[float, float, float], ...] = (
        (-1.0, 0.7, 0.6),
        (-2.0, 0.6, 0.55),
        (-3.5, 0.5, 0.5),
    )
    min_powers: tuple[float, float] = 0.0, 0.5
    shrinkage: float = 12.0
    step_count: int = 10
    learning_rate: float = 0.2
    min_gain: float = 0.5
    max_error_penalty: float = 20.0
    scoring_damping: float = 0.7
    search_damping: float = 0.4


PRIORS = PriorSettings()
ADAM = AdamSettings()
COMPUTE_BUDGET = ComputeBudget()
SMOOTHING = SmoothingSettings()
