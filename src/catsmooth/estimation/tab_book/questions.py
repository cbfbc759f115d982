"""Conversion of a tab book's options to its banner and to the rows of each question."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from catsmooth.arrays import Floats
from catsmooth.data.exact_levels import use_exact_levels
from catsmooth.data.schema import Schema, Variable
from catsmooth.errors import LimitError, Option, OptionError
from catsmooth.estimation.estimands.measures import MAX_TABULATED_LEVELS, get_level_scores
from catsmooth.estimation.estimands.multiple_response import find_response_set
from catsmooth.estimation.queries.axis_reader import (
    find_level_codes,
    list_column_names,
    read_conditions,
)
from catsmooth.estimation.queries.selection import Columns, Conditions, LabelMapping
from catsmooth.estimation.queries.survey import Survey, count_distinct_numbers
from catsmooth.estimation.results.variable_types import is_rating_scale
from catsmooth.estimation.tab_book.layout import (
    Banner,
    RowKind,
    TabBookOptions,
)
from catsmooth.text import format_label

# This is the number of column letters from A to ZZ.
MAX_BANNER_COLUMNS = 702
# A rating scale gets the default top-two and bottom-two nets if it has at least this many levels.
_MIN_NET_LEVELS = 4


@dataclass(frozen=True, eq=False)
class TabBookQuestion:
    """A survey question, and the rows of its table.

    Attributes:
        variable: The question, with one level for each answer and no missing level.
        options: For a multiple-response question, the name of each answer's indicator variable.
        nets: The codes of the answers in each net.
        scores: The score of each answer, if the mean is computed from the table.
        has_numbers: Whether the answers are bins, and the mean is that of the exact values.
    """

    variable: Variable
    options: Sequence[Hashable] = ()
    nets: Mapping[str, list[int]] = field(default_factory=dict)
    scores: Floats | None = None
    has_numbers: bool = False
    note: str = ""

    @property
    def names(self) -> Sequence[Hashable]:
        """The names of the variables that hold the answers."""
        return self.options or [self.variable.name]

    def list_rows(self) -> list[tuple[str, RowKind]]:
        """Return the label and the kind of each row: the answers, the nets, and any mean."""
        rows: list[tuple[str, RowKind]] = [
            (format_label(level), "answer") for level in self.variable.levels
        ]
        rows += [(format_label(name), "net") for name in self.nets]
        if self.scores is not None:
            rows.append((f"Mean ({self.scores[0]:g} to {self.scores[-1]:g})", "mean"))
        return [*rows, ("Mean", "mean")] if self.has_numbers else rows


def freeze_integer_levels(survey: Survey) -> Survey:
    """Return the survey with the levels of its integer columns fixed for all tables.

    A column with few distinct values gets one level for each. Any other keeps its bins.
    """
    observations, schema = survey.observations, survey.schema
    has_few_values = {
        index: count_distinct_numbers(observations, index) <= MAX_TABULATED_LEVELS
        for index in schema.numeric_indices
    }
    variables = list(schema.variables)
    for index, bins in schema.bins.items():
        if not has_few_values[index]:
            variables[index] = replace(variables[index], bins=replace(bins, is_declared=True))
    observations = replace(observations, schema=replace(schema, variables=tuple(variables)))
    return replace(survey, observations=use_exact_levels(observations, schema.numeric_indices))


def read_banner(survey: Survey, names: Columns, given: Conditions) -> Banner:
    """Return the banner of the columns `names`, none of which may be in `given`."""
    reader = survey.axis_reader
    variables = tuple(
        reader.read_axis(name, "drop").label for name in list_column_names(survey.schema, names)
    )
    used_names = [variable.name for variable in variables]
    used_names += [axis.label.name for axis in reader.read_condition_axes(given)]
    if not variables:
        raise OptionError(Option("banner"), " needs at least one column.")
    if duplicates := [name for name in used_names if used_names.count(name) > 1]:
        raise OptionError(
            f"Column {duplicates[0]!r} is named twice in ",
            Option("banner"),
            " and ",
            Option("given"),
            ". Name it once.",
        )
    banner = Banner(variables)
    level_count = banner.offsets[-1] - 1
    if level_count > MAX_BANNER_COLUMNS:
        raise LimitError(
            Option("banner"),
            f" has {level_count:,} levels, and the limit is {MAX_BANNER_COLUMNS}. Use "
            "columns with fewer levels.",
        )
    return banner


def _get_question_name(schema: Schema, name: Hashable) -> Hashable:
    """Return the fitted spelling of the name of a column or a multiple-response question."""
    response_set = find_response_set(schema, name)
    return (
        schema.names[schema.get_variable_index(name)]
        if response_set is None
        else response_set.variable.name
    )


def read_questions(
    survey: Survey, questions: Columns, banner: Banner, options: TabBookOptions
) -> list[TabBookQuestion]:
    """Return the tab book's questions. By default they are the columns not otherwise used."""
    schema = survey.schema
    given_variables = survey.find_variables(list(read_conditions(options.given)))
    if questions is None:
        banner_variables = survey.find_variables([variable.name for variable in banner.variables])
        names = [
            variable.name if variable.response_option is None else variable.response_option.question
            for index, variable in enumerate(schema.variables)
            if index not in banner_variables + given_variables and variable.levels != (None,)
        ]
    else:
        names = [_get_question_name(schema, name) for name in list_column_names(schema, questions)]
    if not names:
        raise OptionError(
            "The tab book has no question. Name one in ",
            Option("questions"),
            ", or leave a column out of ",
            Option("banner"),
            ".",
        )
    nets_option = None if isinstance(options.nets, bool) else options.nets
    nets = _read_by_question(schema, "nets", nets_option, names)
    scores = _read_by_question(schema, "scores", options.scores, names)
    default_nets: Mapping[str, object] | None = {} if options.nets is False else None
    return [
        _read_question(survey, name, nets.get(name, default_nets), scores.get(name))
        for name in dict.fromkeys(names)
    ]


def _read_by_question[Value](
    schema: Schema, keyword: str, option: LabelMapping[Value] | None, questions: Sequence[Hashable]
) -> dict[Hashable, Value]:
    """Validate a `{question: {...}}` option, and return it keyed by the fitted names."""
    option = {} if option is None else option
    if not isinstance(option, Mapping) or not all(isinstance(v, Mapping) for v in option.values()):
        expected_form = "name: [levels]" if keyword == "nets" else "level: number"
        raise OptionError(
            Option(keyword), f" takes {{question: {{{expected_form}}}}}, not {option!r:.80}."
        )
    values_by_name = {_get_question_name(schema, name): value for name, value in option.items()}
    if unknown_names := [name for name in values_by_name if name not in questions]:
        raise OptionError(
            Option(keyword),
            f" names {unknown_names[0]!r}, which is not a question of the tab book.",
        )
    return values_by_name


def _read_question(
    survey: Survey,
    name: Hashable,
    nets: Mapping[str, object] | None,
    scores: Mapping[Hashable, float] | None,
) -> TabBookQuestion:
    """Return the question `name`. With `nets=None`, a rating scale gets the default nets."""
    response_set = find_response_set(survey.schema, name)
    variable = (
        response_set.variable if response_set else survey.axis_reader.read_axis(name, "drop").label
    )
    net_codes = {net: find_level_codes(variable, levels) for net, levels in (nets or {}).items()}
    if response_set is not None:
        if scores is not None:
            raise OptionError(
                Option("scores"), f" names {name!r}, but a multiple-response question has no mean."
            )
        note = "Several answers may be selected, so the percentages need not sum to 100."
        return TabBookQuestion(variable, response_set.names, net_codes, note=note)
    if variable.suspected_missing and scores is None:
        code_list = ", ".join(f"{code:g}" for code in variable.suspected_missing)
        note = f"No mean or default nets: these codes may stand for missing values: {code_list}."
        return TabBookQuestion(variable, nets=net_codes, note=note)
    is_scale = is_rating_scale(variable)
    if variable.bins is not None and scores is None:
        return TabBookQuestion(variable, nets=net_codes, has_numbers=is_scale)
    if nets is None and is_scale and (level_count := len(variable.levels)) >= _MIN_NET_LEVELS:
        for end, pair in (("Top", [level_count - 2, level_count - 1]), ("Bottom", [0, 1])):
            level_names = " + ".join(format_label(variable.levels[code]) for code in pair)
            net_codes[f"{end} 2: {level_names}"] = pair
    has_mean = scores is not None or (is_scale and len(variable.levels) > 2)
    return TabBookQuestion(
        variable, nets=net_codes, scores=get_level_scores(variable, scores) if has_mean else None
    )
