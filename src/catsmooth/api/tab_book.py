"""The implementation of `Estimate.build_tab_book` and of the `tab-book` command."""

from dataclasses import replace

from catsmooth.api.summary import describe_sample
from catsmooth.compute.workers import Workers
from catsmooth.estimation.queries.selection import Columns
from catsmooth.estimation.queries.survey import Survey
from catsmooth.estimation.tab_book.layout import TabBookOptions
from catsmooth.estimation.tab_book.tabulation import compute_tab_book
from catsmooth.report.tab_book import TabBook
from catsmooth.text import format_label


def build_tab_book(
    survey: Survey,
    questions: Columns,
    banner: Columns,
    options: TabBookOptions,
    title: str,
    workers: Workers,
) -> TabBook:
    """Return the tab book of `questions` by `banner`, tabulating the questions on `workers`."""
    with workers.manage_job():
        banner_layout, tables = compute_tab_book(
            replace(survey, workers=workers), questions, banner, options
        )
    has_census = survey.census is not None
    data_description = describe_sample(survey.observations)
    if has_census:
        data_description += "; poststratified to a census"
    is_weighted = has_census or survey.observations.weights is not None
    return TabBook(
        format_label(title), banner_layout, tables, options, data_description, is_weighted
    )
