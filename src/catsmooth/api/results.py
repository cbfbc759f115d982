"""The public result classes of subgroup queries, with their plots and reports."""

import os
from typing import Literal

lazy from matplotlib.figure import Figure

from catsmooth.estimation.queries.selection import Conditions
from catsmooth.estimation.results.reliability import ScreenedResult
from catsmooth.estimation.results.statistic import SubgroupStatistic
from catsmooth.estimation.results.table import ProbabilityTable
lazy from catsmooth.report.figure import plot_map, plot_result
lazy from catsmooth.report.map_panels import Geometry
lazy from catsmooth.report.result_page import write_result_report


class PublishableResult(ScreenedResult):
    """The plotting and reporting methods of every result that has intervals."""

    def plot(self, kind: Literal["auto", "dots", "lines"] = "auto") -> Figure:
        """Plot each smoothed estimate with its interval and the direct estimate.

        Args:
            kind: `"lines"` draws a line plot along a time or ordinal column in `by`, and `"dots"`
                draws a dot plot with one row per subgroup. `"auto"` draws lines if such a column
                has at least four levels.

        Returns:
            A matplotlib figure.
        """
        return plot_result(self, kind)

    def plot_map(self, geometry: Geometry, *, where: Conditions = None) -> Figure:
        """Draw choropleth maps of the direct estimates, smoothed estimates and uncertainty.

        The two maps of estimates use the same color scale. Areas that are only in the result or
        only in `geometry` are named in a warning and in the figure.

        Args:
            geometry: Polygons, as a GeoJSON path or dict, or an object with `__geo_interface__`.
            where: The level to map, as `{column: level}`, for each column of the result other than
                the area, such as the year or the outcome.

        Returns:
            A matplotlib figure.
        """
        return plot_map(self, geometry, where)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        geometry: Geometry | None = None,
        where: Conditions = None,
    ) -> None:
        """Write an HTML report with the plot, the model, residual diagnostics and the table.

        Args:
            path: The HTML file to write. It is self-contained.
            geometry: Polygons, as in `plot_map`. If given, the report includes the maps.
            where: The level to map for each column other than the area, as in `plot_map`.
        """
        write_result_report(self, path, geometry, where)


class Table(PublishableResult, ProbabilityTable):
    """Estimated probabilities of the cells of some variables, or of one event, in each subgroup.

    The arrays are flat, with the last variable varying fastest. `to_pandas` and `to_polars` return
    the long format: the `by` columns, the outcome columns, `count`, `probability`, `lower`,
    `upper`, `raw` (the direct estimate), `effective_size` and `standard_error`. Under a survey
    design they add `raw_error`, the design-based standard error of the direct estimate.

    >>> import catsmooth as cs
    >>> table = cs.fit_table([[30, 10], [5, 55]], names=["group", "vote"]).table(by="group")
    >>> table.shape, table.raw.round(2).tolist()
    ((2, 2), [0.75, 0.25, 0.08, 0.92])
    >>> table.draws(100).shape
    (100, 4)
    """


class Statistic(PublishableResult, SubgroupStatistic):
    """An estimated mean, contrast, quantile, total or rate, with one row per subgroup.

    `to_pandas` and `to_polars` return the long format: the `by` columns, `estimate`, `lower`,
    `upper`, `raw` (the direct estimate), `count` and `standard_error`. Under a survey design they
    add `raw_error`, the design-based standard error of the direct estimate.

    >>> import catsmooth as cs
    >>> mean = cs.fit({"stars": [1, 2, 3, 4, 5, 5] * 50}).mean("stars")
    >>> mean.raw.round(2).tolist(), bool(mean.lower < mean.raw < mean.upper)
    ([3.33], True)
    """
