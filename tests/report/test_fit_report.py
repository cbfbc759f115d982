"""The figure and the HTML report of a joint model."""

import io
import re
from html import escape
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib._pylab_helpers import Gcf
from matplotlib.figure import Figure
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.density.autoregressive.density import QuerySettings
from catsmooth.report.criterion_curve import compute_criterion_curve
from catsmooth.report.diagnostics import compute_diagnostics
from catsmooth.report.least_likely import find_least_likely_rows

pytestmark = pytest.mark.filterwarnings("error")
SPECIAL_LABELS = ["$\\frac{$", "$a$", "<script>x</script>", "東京", "संतुष्ट", "_low", "a & b"]


def simulate_two_columns(seed=0):
    rng = np.random.default_rng(seed)
    return {"a": rng.binomial(3, 0.2, 60), "b": rng.binomial(2, 0.3, 60)}


def simulate_binary_rows(row_count, column_count):
    return (np.random.default_rng(0).random((row_count, column_count)) < 0.1).astype(int)


def render_report(estimate, tmp_path, **options):
    estimate.report(tmp_path / "page.html", **options)
    return (tmp_path / "page.html").read_text(encoding="utf-8")


def test_figure_plots_table_values():
    estimate = cs.fit(simulate_two_columns())
    figure, table = estimate.plot(), estimate.table()
    plotted_values = {line.get_label(): line.get_xdata() for line in figure.axes[0].lines}
    assert np.array_equal(plotted_values["direct"], np.nan_to_num(table.raw))
    assert np.array_equal(plotted_values["smoothed"], table.probability)
    interval_bounds = np.array(figure.axes[0].collections[0].get_segments())[:, :, 0]
    assert np.array_equal(interval_bounds.T, [table.lower, table.upper])
    assert isinstance(figure, Figure)
    assert not Gcf.get_all_fig_managers()
    assert figure._repr_svg_().startswith("<svg")
    figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_report_escapes_labels_and_is_self_contained(tmp_path):
    estimate = cs.fit({"<i>$x$": [*SPECIAL_LABELS * 2, "bell\a", "long" * 99]}, bandwidth=0.2)
    page = render_report(estimate, tmp_path)
    svg = ElementTree.fromstring(re.search("<svg.*</svg>", page, re.DOTALL)[0])
    assert {*SPECIAL_LABELS, "<i>$x$", "bell\\x07"} <= set(svg.itertext())
    assert all(f"<td>{escape(label)}</td>" in page for label in SPECIAL_LABELS)
    assert "<script" not in page
    assert "<i>" not in page
    assert not re.search(r'(src|href)="(?!#|data:)|url\((?!#)', page)
    assert render_report(estimate, tmp_path) == page


@pytest.mark.parametrize("criterion", ["likelihood", "least-squares", "prediction-error"])
@pytest.mark.parametrize("bandwidth", ["shared", 0, 1, {"a": 0, "b": 1}])
def test_criterion_curve_matches_fits_at_its_bandwidths(criterion, bandwidth):
    estimate = cs.fit(simulate_two_columns(), bandwidth=bandwidth, criterion=criterion)
    curve = compute_criterion_curve(estimate.model, estimate.get_workers())
    assert np.ptp(curve.bandwidths) > 0.05
    for bandwidth, value in zip(curve.bandwidths[::4], curve.values[::4], strict=True):
        expected = cs.fit(
            simulate_two_columns(), bandwidth=bandwidth, criterion=criterion
        ).criterion_value
        assert value * 10.0**curve.exponent == pytest.approx(expected)


@pytest.mark.parametrize("column_count", [3, 30])
def test_default_model_at_full_bandwidth_has_criterion_curve(column_count):
    estimate = cs.fit(simulate_binary_rows(30, column_count), kernel="pairwise", bandwidth=1)
    curve = compute_criterion_curve(estimate.model, estimate.get_workers())
    assert np.ptp(curve.values) > 0.01
    assert curve.values[-2] == pytest.approx(curve.fitted_value, rel=0.02)


def test_criterion_below_float_range_is_rescaled():
    estimate = cs.fit(simulate_binary_rows(20, 3000), bandwidth="shared", criterion="least-squares")
    curve = compute_criterion_curve(estimate.model, estimate.get_workers())
    assert curve.exponent < -324
    assert 1 <= abs(curve.fitted_value) < 10
    assert curve.values.min() == pytest.approx(curve.fitted_value)


def test_least_likely_rows_use_leave_one_out_scores():
    rows = simulate_binary_rows(9, 40)
    rows[4] = 1 - rows[4]
    estimate = cs.fit(rows, bandwidth=0.2)
    expected = [
        cs.fit(np.delete(rows, index, axis=0), bandwidth=0.2).logpmf(rows[[index]])[0]
        for index in range(9)
    ]
    result = compute_diagnostics(estimate.survey, None, list_rows=True).least_likely
    assert [row.log_probability for row in result.rows] == pytest.approx(sorted(expected))
    assert result.rows[0].non_modal_count == (rows[4] != np.median(rows, axis=0)).sum()


def test_rarest_values_show_marginal_proportions_of_observations():
    estimate = cs.fit_table([[70, 19], [10, 1]], names=["a", "b"], bandwidth=0.05)
    least_likely_row = find_least_likely_rows(estimate.model, estimate.get_workers()).rows[0]
    assert least_likely_row.rarest_values == "a = 1 (11%), b = 1 (20%)"
    assert least_likely_row.non_modal_count == 2


def test_simulated_margins_match_exact_margins():
    rows, _ = sample_latent_classes(100, [2] * 17)
    estimate = cs.fit(rows, kernel="pairwise", bandwidth="shared")
    margins = [estimate.table(name) for name in range(8)]
    for network_density in estimate.model.density.inner.members:
        network_density.settings = QuerySettings(
            max_tabulated_cells=0, max_enumeration_cost_per_row=0, always_enumerated_completions=0
        )
    diagnostics = compute_diagnostics(estimate.survey, None)
    assert any(margin.simulation_error is not None for margin in diagnostics.margins)
    for exact, simulated in zip(margins, diagnostics.margins, strict=True):
        assert np.array_equal(simulated.count, exact.count)
        # `simulation_error` is None for a margin that was enumerated exactly.
        error = 0 if simulated.simulation_error is None else simulated.simulation_error
        assert (abs(simulated.probability - exact.probability) < 5 * error + 1e-12).all()


def test_note_states_that_rows_were_subsampled(tmp_path):
    estimate = cs.fit(simulate_binary_rows(50, 200), bandwidth="shared")
    result = find_least_likely_rows(estimate.model, estimate.get_workers(), max_scored_rows=25)
    assert len(result.log_probabilities) == 25
    assert "A random 25 of the 50 distinct rows" in result.note
    assert "All 50 distinct rows were scored" in render_report(estimate, tmp_path, list_rows=True)


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ([[1]], {"bandwidth": 0.5}, "no finite value"),
        (simulate_binary_rows(1, 30), {"bandwidth": 0.5}, "Margins of the first 8"),
        (simulate_binary_rows(20, 30), {"bandwidth": 0}, "probability 0"),
        (simulate_binary_rows(40, 30), {"weights": np.arange(1, 41)}, "Least likely rows"),
        (simulate_binary_rows(40, 12), {}, "Least likely rows"),
        (simulate_binary_rows(40, 20), {"kernel": "pairwise"}, "Least likely rows"),
        (np.random.default_rng(0).integers(2, size=(40, 8)), {}, "most probable of 256"),
        (simulate_binary_rows(40, 8), {}, "128 subgroups"),
        (simulate_two_columns(), {"kernel": "pseudo-bayes"}, "pseudo-bayes"),
        (np.arange(99) % 9, {"levels": range(1500), "ordered": [0], "bandwidth": 0.9}, "data:"),
    ],
)
def test_report_is_written_for_every_data_shape(rows, options, expected, tmp_path):
    assert expected in render_report(cs.fit(rows, **options), tmp_path, list_rows=True)


def test_individual_rows_are_listed_only_on_request(tmp_path):
    rows = simulate_binary_rows(40, 14).astype(str).astype(object)
    rows[0, -1] = "astronaut"
    estimate = cs.fit(rows)
    assert "astronaut" not in render_report(estimate, tmp_path) + estimate.plot().to_svg()
    assert "astronaut" in render_report(estimate, tmp_path, list_rows=True)


def fit_trial(group_count, outcome_count=2):
    counts = np.random.default_rng(0).poisson(3, (group_count, outcome_count))
    counts[:, 0] += 200
    return cs.fit_table(counts, names=["drug", "event"])


@pytest.mark.parametrize(
    ("group_count", "outcome_count", "point_count"),
    [(5, 2, 5), (5, 8, 40), (70, 2, 70), (330, 2, 40)],
)
def test_subgroup_figure_plots_each_subgroups_estimate(group_count, outcome_count, point_count):
    table = fit_trial(group_count, outcome_count).table(by="drug")
    figure = table.plot()
    lines = [line for parent in figure.axes for axes in parent.child_axes for line in axes.lines]
    plotted_values = [
        x for line in lines if line.get_label() == "smoothed" for x in line.get_xdata()
    ]
    assert set(plotted_values) <= set(table.probability)
    assert len(plotted_values) == point_count
    if outcome_count == 2:  # The rarer outcome is plotted as the event.
        assert max(plotted_values) == table.to_numpy()[:, 1].max()


def test_report_shows_rare_event_rates_and_requested_table(tmp_path):
    estimate = fit_trial(12)
    assert "event=1 by drug" in render_report(estimate, tmp_path)
    estimate.report(tmp_path / "page.html", estimate.table(given={"drug": [3, 4]}, interval=None))
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "All 2 cells, with drug=3 or 4" in page
    assert "% interval" not in page
