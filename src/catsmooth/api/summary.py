"""The printed summaries of a fitted model and of its data."""

import numpy as np

from catsmooth.api.cross_validation import FOLD_COUNT, cross_validate_model
from catsmooth.arrays import Floats
from catsmooth.compute.workers import Workers
from catsmooth.data.observations import Observations
from catsmooth.density.log_linear.model import LogLinearModel
from catsmooth.density.model import Model
from catsmooth.estimation.model_summary import ModelSummary, summarize_fits
from catsmooth.text import align_columns, format_count, format_label, format_large_integer

_MAX_LISTED_VARIABLES = 40
# The description of each bandwidth selector. `{}` stands for the name of the criterion.
_SELECTOR_DESCRIPTIONS = {
    "shared": "one for all variables, by leave-one-out {}",
    "each": "one for each variable, by leave-one-out {}",
    "plugin": "one for all variables, by the plug-in rule",
    "fixed": "fixed",
    "auto": "learned from the data; 1 gives the model's probabilities without kernel smoothing",
}


class Summary(str):
    """The text of a summary, which a REPL or notebook displays without quotes or escapes.

    Attributes:
        held_out: Each estimator's mean held-out log-likelihood, if cross-validation was requested.
    """

    held_out: dict[str, float] | None = None

    def __repr__(self) -> str:
        return str(self)


def summarize_model(model: Model, workers: Workers, *, held_out: bool) -> Summary:
    """Return the summary of a joint model, with cross-validated scores if `held_out` is true."""
    inner_model = model.unwrap()
    criterion_value = (
        inner_model.compute_criterion(workers)
        if inner_model.is_criterion_cheap
        else "not computed: it needs all pairs of rows"
    )
    header_rows = [
        ["Data", describe_data(model.observations)],
        ["Model", describe_model(model)],
        ["Bandwidth", _SELECTOR_DESCRIPTIONS[inner_model.selector].format(inner_model.criterion)],
        ["Criterion", f"{inner_model.criterion} {criterion_value}"],
    ]
    lines = [*align_columns(header_rows, left=2), ""]
    lines += _format_variable_table(model.observations, inner_model.bandwidth)
    if isinstance(inner_model, LogLinearModel):
        lines += ["", str(summarize_fits([inner_model.log_linear.fit]))]
    scores = cross_validate_model(model, workers) if held_out else None
    if scores is not None:
        score_rows = [[f"Held out ({FOLD_COUNT} folds)", "log-likelihood"]]
        score_rows += [[name, f"{score:.4f}"] for name, score in scores.items()]
        lines += ["", *align_columns(score_rows, left=1)]
    if notes := [*model.notes, *model.observations.notes]:
        lines += ["", *map(format_label, notes)]
    summary = Summary("\n".join(lines))
    summary.held_out = scores
    return summary


def summarize_question(observations: Observations, model: ModelSummary | None) -> Summary:
    """Return a summary of the data and of one result's multilevel model.

    Unlike `summarize_model`, it does not need the joint model to be fitted.
    """
    lines = [f"Data  {describe_data(observations)}", ""]
    lines += _format_variable_table(observations, None)
    if model:
        lines += ["", str(model)]
    if observations.notes:
        lines += ["", *(format_label(str(note)) for note in observations.notes)]
    return Summary("\n".join(lines))


def describe_model(model: Model) -> str:
    """Return the standard name of a joint model, such as "hierarchical log-linear"."""
    model = model.unwrap()
    if isinstance(model, LogLinearModel):
        return "hierarchical log-linear (empirical Bayes)"
    # Testing the name avoids importing the autoregressive model, the other "pairwise" model.
    if model.kernel_name == "pairwise":
        return "autoregressive"
    return f"kernel estimator ({model.kernel_name})"


def describe_data(observations: Observations) -> str:
    """Return the numbers of observations, variables and occupied cells, and the survey design."""
    schema = observations.schema
    occupied_cell_count = len(observations.discard_numbers().counts)
    text = (
        f"{format_count(observations.sample_size, 'observation')} of "
        f"{format_count(len(schema.variables), 'variable')}, in {occupied_cell_count:,} of "
        f"{format_large_integer(schema.cell_count)} cells"
    )
    if schema.structural_zeros:
        text += f"; structural-zero patterns: {len(schema.structural_zeros):,}"
    return text + _describe_design(observations)


def describe_sample(observations: Observations) -> str:
    """Return the number of observations and their survey design."""
    return format_count(observations.sample_size, "observation") + _describe_design(observations)


def _describe_design(observations: Observations) -> str:
    """Return clauses on the weights and the survey design, each preceded by a semicolon."""
    text = ""
    if observations.weights is not None:
        text += f"; weighted, effective size {observations.effective_size:,.1f}"
    design = observations.design
    if design is None:
        return text
    if design.scales is not None:
        return text + f"; {format_count(len(design.scales), 'replicate')}"
    text += f"; strata: {len(design.sizes):,}"
    if design.cluster is not None:
        text += f", clusters: {design.sizes.sum():,.0f}"
    return text


def _format_variable_table(observations: Observations, bandwidths: Floats | None) -> list[str]:
    """Return the lines of a table of each variable's type, levels, bandwidth and missing count."""
    variables = observations.schema.variables
    missing_counts = {
        index: observations.counts[observations.codes[:, index] == len(variable.levels) - 1].sum()
        for index, variable in enumerate(variables)
        if variable.has_missing
    }
    header = ["variable", "type", "levels"]
    if bandwidths is not None:
        header.append("bandwidth")
    if missing_counts:
        header.append("missing")
    rows = [header]
    for index, variable in enumerate(variables[:_MAX_LISTED_VARIABLES]):
        type_name = "numeric" if variable.bins else "ordered" if variable.is_ordered else "nominal"
        row = [format_label(variable.name), type_name, f"{len(variable.levels):,}"]
        if bandwidths is not None:
            row.append(f"{bandwidths[index]:.4g}")
        if missing_counts:
            row.append(f"{missing_counts.get(index, 0):,.0f}")
        rows.append(row)
    lines = align_columns(rows, left=2)

    omitted_count = len(variables) - _MAX_LISTED_VARIABLES
    if omitted_count > 0:
        footer = f"... and {omitted_count:,} more."
        if bandwidths is not None:
            minimum, median, maximum = np.quantile(bandwidths, [0, 0.5, 1])
            footer += (
                f" Bandwidths run from {minimum:.3g} to {maximum:.3g}, median {median:.3g}; "
                f"missing values: {sum(missing_counts.values()):,.0f}."
            )
        lines.append(footer)
    return lines
