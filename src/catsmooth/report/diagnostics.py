"""The tables and diagnostics of a joint model, computed once for both its figure and its report."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from catsmooth.density.model import Model
from catsmooth.estimation.estimands.proportions_and_means import SubgroupQuery, answer_table_query
from catsmooth.estimation.queries.survey import Survey
from catsmooth.estimation.results.interval_result import IntervalResult
from catsmooth.estimation.results.reliability import ScreenedResult
from catsmooth.estimation.results.table import ProbabilityTable
from catsmooth.report.criterion_curve import CriterionCurve, compute_criterion_curve
from catsmooth.report.least_likely import LeastLikelyRows, find_least_likely_rows

# Beyond either of these limits, a report shows one-way margins instead of the joint table.
_MAX_JOINT_VARIABLES = 10
_MAX_JOINT_CELLS = 2**16
_MAX_MARGINS = 8
_RARE_EVENT_PROBABILITY = 0.1


class FitDiagnostics(NamedTuple):
    """The content of a joint model's figure and report.

    Attributes:
        model: The joint model.
        table: The requested table, or else the joint table unless the data are high-dimensional.
        event_rates: If `table` has a rare binary variable, its distribution given all the others.
        margins: If `table` is None, the marginal distributions of the first few variables.
        curve: The leave-one-out criterion around the fitted bandwidths.
        least_likely: The least likely training rows. They can identify individuals, so this is None
            unless `list_rows` was given. It also needs at least two distinct rows.
    """

    model: Model
    table: ProbabilityTable | None
    event_rates: ProbabilityTable | None
    margins: list[ProbabilityTable]
    curve: CriterionCurve
    least_likely: LeastLikelyRows | None


def has_standalone_report(survey: Survey, result: IntervalResult) -> bool:
    """Return whether `result` is plotted and reported without the joint model's diagnostics."""
    if not isinstance(result, ProbabilityTable):
        return True
    if isinstance(result, ScreenedResult) and result.rule is not None:
        return True  # The joint model's panels would reveal the suppressed estimates.
    selection = result.answer.selection
    has_all_variables = len(selection.outcomes) == len(survey.schema.names)
    is_joint_table = not selection.subgroup_variables and has_all_variables
    return survey.is_multilevel and not is_joint_table


def compute_diagnostics(
    survey: Survey, table: ProbabilityTable | None, *, list_rows: bool = False
) -> FitDiagnostics:
    """Return the diagnostics of the joint model of `survey`, fitting it if necessary."""
    model = survey.get_joint_model()
    workers = survey.workers
    schema = model.observations.schema
    is_high_dimensional = (
        len(schema.names) > _MAX_JOINT_VARIABLES or schema.cell_count > _MAX_JOINT_CELLS
    )
    with workers.manage_job():
        if table is None and not is_high_dimensional:
            table = ProbabilityTable(answer_table_query(survey, None, SubgroupQuery(), "auto"))
        binned_survey = replace(survey, observations=survey.observations.discard_numbers())
        margins = []
        event_rates = None
        if table is None:
            margins = [
                ProbabilityTable(answer_table_query(binned_survey, [name], SubgroupQuery(), "auto"))
                for name in schema.names[:_MAX_MARGINS]
            ]
        elif (event_name := _find_rare_event(table)) is not None:
            by_names = [name for name in table.levels if name != event_name]
            subgroups = SubgroupQuery(by_names, table.given, confidence=table.confidence)
            answer = answer_table_query(binned_survey, [event_name], subgroups, table.interval)
            event_rates = ProbabilityTable(answer)
        least_likely = None
        if list_rows and len(model.observations.counts) > 1:
            least_likely = find_least_likely_rows(model, workers)
        curve = compute_criterion_curve(model.unwrap(), workers)
    return FitDiagnostics(model, table, event_rates, margins, curve, least_likely)


def _find_rare_event(table: ProbabilityTable) -> Hashable | None:
    """Return the name of the binary variable of a joint table with the rarest level, if it is rare.

    None of the table's most probable cells would have that level, so its rates are shown instead.
    """
    probabilities = table.to_numpy()
    if table.answer.selection.groups or probabilities.ndim < 2:
        return None
    minority_probabilities = {
        axis: probabilities.swapaxes(0, axis).reshape(2, -1).sum(axis=1).min()
        for axis, level_count in enumerate(probabilities.shape)
        if level_count == 2
    }
    if not minority_probabilities:
        return None
    rarest_axis = min(minority_probabilities, key=minority_probabilities.__getitem__)
    if minority_probabilities[rarest_axis] >= _RARE_EVENT_PROBABILITY:
        return None
    return table.labels[rarest_axis].name
