"""Tuned constants of the default ensemble and of the per-column conditional models.

A fitted model saves the constants that its predictions depend on.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class PredictorTuning:
    """Constants of the default ensemble, tuned on cross-validated log-loss, squared error and time.

    The data were thirteen mixed tables, nine categorical ones and two sets of fingerprints, split
    into other folds than those that the benchmarks report.
    """

    fold_count: int = 5
    # Fewer folds are scored if folds x rows x outputs would exceed this.
    max_fold_values: int = 300_000

    # Repeated rows are treated as copies if their targets differ at under this fraction of the
    # chance rate, and the mean count per distinct row is in `copy_count_range`. Below that range,
    # repeats will recur in new rows; above it, the data are a table of counts.
    max_copy_disagreement: float = 0.1
    copy_count_range: tuple[float, float] = (1.1, 5.0)

    # Distinct rows are the cells of a table if independent rows would have had this many equal
    # pairs, or one pair per this many rows.
    min_expected_ties: float = 10.0
    # The table has a row per outcome if this fraction of the rows have another row's features.
    min_tied_feature_fraction: float = 0.5

    # A date gets a calendar feature if the data span this many of the feature's periods.
    min_periods: float = 1.5
    # An extrapolation trend is fitted to this many points of a row's score profile. Its standard
    # error treats them as `profile_effective_size` independent values.
    profile_point_count: int = 17
    profile_effective_size: float = 4.0

    # A variable with more levels gets a Hamming coordinate, or is numeric if it is ordinal.
    max_indicator_levels: int = 32
    # A nominal variable with this many rows per level also gets a target encoding.
    target_encoding_rows_per_level: int = 100
    # The standard deviation of a numeric coordinate equals that of a balanced binary variable.
    numeric_std: float = 0.5
    background_row_count: int = 32
    # A high-cardinality variable with a smaller effect, in logits or in standard deviations of the
    # target, is not marginalized over the background sample.
    negligible_effect: float = 0.15
    # An effect below this fraction of the scores' standard deviation also counts as unimportant.
    negligible_effect_fraction: float = 0.08

    ridge_penalties: tuple[float, ...] = (64.0, 12.0, 2.5, 0.5, 0.1, 0.02, 2e-3, 2e-4, 2e-5)
    cosine_count: int = 8
    cosine_amplitude: float = 0.3
    # High-dimensional data get fewer cosines per variable, so that the total stays within this.
    max_total_cosines: int = 400
    # The constant feature has this large value, so that the penalty barely shrinks the intercepts.
    intercept_scale: float = 10.0

    # The range of the sample size, and the iteration limit, for maximizing the marginal likelihood.
    marginal_likelihood_rows: tuple[int, int] = (300, 800)
    marginal_likelihood_iterations: int = 10
    # The prior scale of a log ARD weight around the common one, for categorical and mixed data.
    categorical_ard_prior_scale: float = 0.25
    mixed_ard_prior_scale: float = 0.4
    # That prior is Student's t, so that strong evidence can remove a variable from the kernel.
    ard_prior_degrees_of_freedom: float = 4.0
    # The exponents of the rational quadratic kernels. See `RationalQuadraticKernel`.
    regression_kernel_exponent: int = 4
    nadaraya_watson_exponent: int = 32
    # The Nadaraya-Watson kernel is scaled so that two random rows have this mean distance.
    nadaraya_watson_mean_distance: float = 8.0
    nadaraya_watson_floor: float = 0.01
    # The Nadaraya-Watson component is dropped if it contributes a smaller fraction of the scores,
    # which nearly halves the cost of the kernels.
    min_nadaraya_watson_fraction: float = 0.02
    # Partitioning loses more accuracy in many dimensions, so leaves grow with the coordinate count.
    leaf_size_range: tuple[int, int] = (1100, 2600)
    leaf_rows_per_coordinate: int = 11
    # Above this many rows x outputs, only one partition is built.
    max_multi_partition_values: int = 400_000

    max_boosting_rounds: int = 200
    early_stopping_rounds: int = 12
    learning_rate: float = 0.17
    # The usual limits on the rows and the coordinates that are sampled for one tree.
    tree_sample_rows: int = 600
    tree_sample_coordinates: int = 64
    # Above `max_tree_outputs` classes there are no trees. Above `max_tree_variables` categorical
    # variables, as in fingerprints, they split only on numbers. Trees add little in those cases.
    max_tree_outputs: int = 32
    max_tree_variables: int = 500
    leaf_penalty: float = 0.5

    # The concentration of the Dirichlet prior that shrinks the stacking weights toward equality.
    stacking_concentration: float = 2.0
    # A component is used if its covariance with the outcomes exceeds this many standard errors.
    min_component_z_score: float = 1.0


TUNING = PredictorTuning()


@dataclass(frozen=True)
class ConditionalTuning:
    """Constants of the models of one column given the others, tuned on simulated tables."""

    # A regression needs `min_rows` observations, and uses at most `max_rows` distinct rows.
    min_rows: int = 20
    max_rows: int = 20_000
    # Its nonlinear components are fitted to a sample of at most this many rows x numeric columns.
    # The sample is never reduced below `min_regression_rows`.
    max_regression_values: int = 100_000
    min_regression_rows: int = 1000

    # The multivariate normal has every numeric column, and indicators up to this many features.
    max_linear_features: int = 256
    # Its prior of independence counts as this many observations per feature.
    covariance_prior_count: float = 0.25
    max_em_iterations: int = 30
    em_tolerance: float = 1e-4
    max_em_operations: float = 2e10

    # The prior variance of a linear correction's coefficients, times the number of variables.
    correction_variance: float = 4.0
    # The correction's fit stops once a step gains less than about this much log-likelihood.
    correction_tolerance: float = 0.005
    # A categorical variable is corrected only within these limits on variables and on its levels.
    max_corrected_variables: int = 128
    max_corrected_levels: int = 64
    label_gibbs_steps: int = 6
    # The jitter of donors' means, in mean absolute errors over the square root of the row count.
    donor_jitter: float = 2.5
    # A donor this many times as far as the one at the mirrored rank is in another cluster.
    max_donor_distance_ratio: float = 5.0
    min_donor_pool_size: int = 2000
    # The number of Gibbs sweeps over a row that has several missing numbers.
    number_gibbs_sweeps: int = 2
    # The ridge penalty on the effect that a missing feature has on the log scale of the errors.
    missing_effect_penalty: float = 2.0
    # A mean gets extra decimals if the column's resolution exceeds this fraction of the
    # regression's error. At this fraction, rounding adds 1% to the squared error.
    max_resolution_fraction: float = 0.35
    extra_decimals: int = 2

    # A point mass with this proportion of a column is scored as a category, not by its residual.
    inflated_proportion: float = 0.1
    # The log-likelihood per observation that the asinh transform must gain to be used.
    min_transform_gain: float = 0.02
    # A residual is extreme beyond this many robust standard deviations. If extreme residuals exceed
    # `max_extreme_loss_fraction` of the squared error, the regression is refitted without them,
    # omitting at most `max_trimmed_fraction` of the rows.
    extreme_residual: float = 5.0
    max_extreme_loss_fraction: float = 0.25
    max_trimmed_fraction: float = 0.1
    max_robust_fits: int = 3
    # The prior probability that a value is a gross error.
    contamination: float = 0.02
    # The bounds on the degrees of freedom of the residuals' Student's t distribution.
    degrees_of_freedom_range: tuple[float, float] = (3.0, 30.0)
    # The smallest residual scale, as a fraction of the column's spread.
    min_residual_scale: float = 1e-3


CONDITIONAL_TUNING = ConditionalTuning()
