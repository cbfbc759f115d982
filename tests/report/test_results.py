"""Plots, maps, reports, workbooks and reliability thresholds of individual results."""

import io
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from openpyxl import load_workbook

import catsmooth as cs
from catsmooth.estimation.results.diagnostics import compute_residual_diagnostics

pytestmark = pytest.mark.filterwarnings("error")


def simulate_cases(area_count=6, year_count=1, seed=0):
    rng = np.random.default_rng(seed)
    area, year = np.mgrid[:area_count, :year_count].reshape(2, -1)
    people = rng.integers(200, 9000, area_count)[area]
    cases = rng.poisson(0.002 * people * rng.lognormal(0, 0.4, area_count)[area])
    names = [f"a{index}" for index in area]
    return pd.DataFrame({"area": names, "year": 2000 + year, "cases": cases, "people": people})


def estimate_rates(data, by="area"):
    return cs.estimate_rates(data, events="cases", exposure="people", by=by, per=1000)


def make_square(left, size=1000, bottom=0):
    return [
        [left + x * size, bottom + y * size] for x, y in ((0, 0), (1, 0), (1, 1), (0, 1), (0, 0))
    ]


def make_geometry(names):
    features = [
        {
            "type": "Feature",
            "properties": {"area": name},
            "geometry": {"type": "Polygon", "coordinates": [make_square(1000 * index)]},
        }
        for index, name in enumerate(names)
    ]
    return {"type": "FeatureCollection", "features": features}


def find_lines(figure, label):
    all_axes = [axes for parent in figure.axes for axes in (parent, *parent.child_axes)]
    return [line for axes in all_axes for line in axes.lines if line.get_label() == label]


@pytest.fixture(scope="module")
def rates():
    return estimate_rates(simulate_cases())


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    data = {
        "area": rng.choice(["a0", "a1", "a2"], 500, p=[0.6, 0.38, 0.02]),
        "sex": rng.choice(["f", "m"], 500),
        "rating": rng.choice(7, 500, p=[0.05, 0.05, 0.1, 0.4, 0.2, 0.1, 0.1]) + 1,
        "vote": rng.choice(["no", "yes"], 500, p=[0.7, 0.3]),
        "pay": rng.lognormal(10, 0.5, 500),
    }
    return cs.fit(data)


def test_areas_are_plotted_as_ranked_dots(rates):
    figure = rates.plot()
    [line] = find_lines(figure, "smoothed")
    assert line.get_xdata().tolist() == sorted(rates.estimate, reverse=True)
    assert "95% model interval" in figure.to_svg()


def test_time_series_has_line_and_interval_band_per_area():
    rates = estimate_rates(simulate_cases(3, 8).query("year != 2003"), ["area", "year"])
    lines = find_lines(rates.plot(), "smoothed")
    assert np.array_equal([line.get_ydata() for line in lines], rates.estimate.reshape(3, 7))
    assert lines[0].get_xdata().tolist() == rates.levels["year"]
    band = lines[0].axes.collections[0].get_paths()[0].vertices[:, 1]
    assert {*rates.lower[:7], *rates.upper[:7]} == set(band)
    assert len(find_lines(rates.plot("dots"), "smoothed")[0].get_xdata()) == 21


@pytest.mark.parametrize(("area_count", "line_count"), [(9, 9), (80, 12)])
def test_many_trends_are_faceted_on_common_scale(area_count, line_count):
    rates = estimate_rates(simulate_cases(area_count, 5), ["area", "year"])
    lines = find_lines(rates.plot(), "smoothed")
    assert len({line.axes for line in lines}) == line_count
    assert len({line.axes.get_ylim() for line in lines}) == 1


def test_likert_panels_have_common_axis(survey):
    lines = find_lines(survey.table("rating", by="area", interval="score").plot(), "smoothed")
    assert len(lines) == 7
    assert len({line.axes.get_xlim() for line in lines}) == 1
    assert "95% score interval" in lines[0].figure.to_svg()


@pytest.mark.parametrize(
    ("measure", "null_value", "scale"), [("difference", 0, "linear"), ("ratio", 1, "log")]
)
@pytest.mark.parametrize("interval", ["model", "score"])
def test_contrast_plot_has_reference_line(survey, measure, null_value, scale, interval):
    options = {"by": "area", "measure": measure, "interval": interval}
    figure = survey.contrast({"vote": "yes"}, between={"sex": ["f", "m"]}, **options).plot()
    [line] = find_lines(figure, "reference")
    low, high = line.axes.get_xlim()
    assert line.get_xdata()[0] == null_value
    assert low < null_value < high
    assert line.axes.get_xscale() == scale
    figure.savefig(io.BytesIO(), format="png", dpi=20)


def test_query_reports_do_not_fit_joint_model(survey, tmp_path):
    results = [
        survey.table("vote"),
        survey.table({"vote": "yes"}),
        survey.table("vote", by=["area", "sex"], interval=None),
        survey.mean("pay"),
        survey.quantile("pay", by="area"),
        survey.table("rating").suppress_rows(max_cv=1e-6),
        survey.mean("pay", by="area").suppress_rows(min_count=9999),
    ]
    for result in results:
        survey.report(tmp_path / "page.html", result)
        page = (tmp_path / "page.html").read_text("utf-8")
        assert "Multilevel" in page
        assert "Check against the direct estimates" in page
    assert find_lines(survey.plot(results[3]), "smoothed")
    assert survey._joint._model is None


def test_labels_are_escaped_in_trends_maps_and_reports(tmp_path):
    names = ["$\\frac{$", "_low", "<script>x</script>"]
    data = simulate_cases(3, 5).replace({f"a{index}": name for index, name in enumerate(names)})
    rates = estimate_rates(data, ["area", "year"])
    rates.report(tmp_path / "page.html", geometry=make_geometry(names), where={"year": 2001})
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.count("<svg") == 3
    assert "<script" not in page
    assert "Poisson" in page
    assert not re.search(r'(src|href)="(?!#|data:)|url\((?!#)', page)
    legend_labels = [text.get_text().strip() for text in rates.plot().legends[0].texts]
    assert legend_labels[:3] == rates.levels["area"]


def test_maps_match_areas_by_key_and_use_common_scale(rates):
    geometry = SimpleNamespace(__geo_interface__=make_geometry(rates.levels["area"][::-1]))
    direct, smoothed, width = (axes.collections[0] for axes in rates.plot_map(geometry).axes[:3])
    assert np.array_equal(direct.get_array(), rates.raw[::-1])
    assert np.array_equal(smoothed.get_array(), rates.estimate[::-1])
    assert np.array_equal(width.get_array(), (rates.upper - rates.lower)[::-1])
    assert direct.norm is smoothed.norm is not width.norm


def test_unmatched_areas_are_reported(rates):
    with pytest.warns(cs.CatsmoothWarning, match=r"without a polygon: 'a5'.*result: 'zz'"):
        figure = rates.plot_map(make_geometry(["a0", "a1", "a2", "a3", "a4", "zz"]))
    assert "'a5'" in figure.to_svg()
    assert figure.axes[1].collections[0].get_array().mask[-1]
    with pytest.raises(cs.CatsmoothError, match=r"'x'.*'a0'"):
        rates.plot_map(make_geometry(["x"]))


def test_polygon_hole_is_unfilled_regardless_of_winding_order(rates):
    geometry = make_geometry(rates.levels["area"])
    geometry["features"][0]["geometry"]["coordinates"].append(make_square(200, 600, 200))
    figure = rates.plot_map(geometry)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]
    hole, ring = figure.axes[1].transData.transform([(500, 500), (100, 500)]).astype(int)
    assert pixels[hole[1], hole[0]].min() == 255 > pixels[ring[1], ring[0]].min()


def test_map_scales_longitude_by_cosine_of_latitude(rates):
    geometry = make_geometry(rates.levels["area"])
    for index, feature in enumerate(geometry["features"]):
        feature["geometry"]["coordinates"] = [make_square(index, size=1, bottom=59.5)]
    path = rates.plot_map(geometry).axes[1].collections[0].get_paths()[0]
    width, height = np.ptp(path.vertices, axis=0)
    assert width / height == pytest.approx(np.cos(np.radians(60)))


def test_where_selects_rows_to_map(survey):
    geometry = make_geometry(["a0", "a1", "a2"])
    table = survey.table("rating", by=["area", "sex"])
    with pytest.raises(cs.CatsmoothError, match="'sex', 'rating'"):
        table.plot_map(geometry)
    figure = table.plot_map(geometry, where={"sex": "m", "rating": 4})
    assert np.array_equal(figure.axes[1].collections[0].get_array(), table.to_numpy()[:, 1, 3])
    with pytest.raises(cs.CatsmoothError, match="a row for each area"):
        survey.mean("pay").plot_map(geometry)


def test_rows_are_flagged_by_count_or_cv(survey):
    table = survey.table({"vote": "yes"}, by="area")
    assert table.cv == pytest.approx(table.standard_error / table.probability)
    assert table.flag_rows(min_count=30).to_pandas().unreliable.tolist() == [0, 0, 1]
    flagged = table.flag_rows(max_cv=table.cv[0])
    assert flagged.unreliable.tolist() == (table.cv > table.cv[0]).tolist() != [False] * 3
    assert np.array_equal(flagged.probability, table.probability)
    assert list(table.flag_rows().to_pandas())[-1] == "cv"


def test_suppressed_values_are_absent_from_all_outputs(rates, tmp_path):
    min_count = np.sort(rates.count)[2]
    result = rates.suppress_rows(min_count=min_count)
    is_small = rates.count < min_count
    assert is_small.sum() == 2
    assert "2 of 6 rows suppressed" in repr(result)
    for suppressed in (result, result.benchmark(150)):
        frame = suppressed.to_pandas().drop(columns=["area", "unreliable"])
        assert (frame.isna().to_numpy() == is_small[:, None]).all()
    assert (np.isnan(result.draws(5)) == is_small).all()
    assert np.array_equal(result.lower[~is_small], rates.lower[~is_small])
    assert np.isnan(find_lines(result.plot(), "smoothed")[0].get_xdata()).sum() == 2
    for axes in result.plot_map(make_geometry(rates.levels["area"])).axes[:3]:
        assert np.array_equal(axes.collections[0].get_array().mask, is_small)
    assert set(compute_residual_diagnostics(result).rows) == set(np.flatnonzero(~is_small))


def test_invalid_reliability_threshold_raises(rates):
    with pytest.raises(cs.CatsmoothError, match="Suppression needs"):
        rates.suppress_rows()
    with pytest.raises(cs.CatsmoothError, match="max_cv='30%' must be a positive number"):
        rates.flag_rows(max_cv="30%")
    data = {"area": ["a", "b"], "rate": [1.0, 2.0], "se": [1.0, 1.0]}
    published = cs.smooth_estimates(data, estimate="rate", standard_error="se", by="area")
    with pytest.raises(cs.CatsmoothError, match="published estimates have none"):
        published.flag_rows(min_count=5)


def test_residual_diagnostics_detect_only_misspecified_model():
    diagnostics = compute_residual_diagnostics(estimate_rates(simulate_cases(400)))
    assert len(diagnostics.rows) == 400
    assert diagnostics.outlier_count <= 20
    data = {"area": [*"abcdef"], "rate": [0, 0, 0, 0, 0, 12.0], "se": [1.0] * 6}
    options = {"estimate": "rate", "standard_error": "se", "by": "area", "variance": 1e-6}
    residuals = compute_residual_diagnostics(cs.smooth_estimates(data, **options)).residuals
    assert residuals == pytest.approx([-2] * 5 + [10], abs=0.01)


def test_workbook_is_formatted_and_round_trips(tmp_path):
    table = cs.fit({"=a": ["=1+1", "b"] * 50, "v": ["x", "y", "y", "y"] * 25}).table("v", by="=a")
    table.to_excel(tmp_path / "table.xlsx")
    data, notes = load_workbook(tmp_path / "table.xlsx")
    assert data.freeze_panes == "A2"
    assert data["A1"].font.b
    assert "%" in data["D2"].number_format
    assert (data["A2"].value, data["A2"].data_type, data["A1"].data_type) == ("=1+1", "s", "s")
    assert "95% model intervals" in notes["B1"].value
    frame = pd.read_excel(tmp_path / "table.xlsx", engine="openpyxl")
    assert frame.probability.tolist() == pytest.approx(table.probability)
    assert cs.fit(tmp_path / "table.xlsx", ["=a", "v"], counts=False).levels == table.levels
