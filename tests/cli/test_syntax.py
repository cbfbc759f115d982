"""Labels that contain commas, and survey design columns, on the command line."""

from pathlib import Path

from catsmooth.cli import syntax


def test_comma_inside_interval_is_not_separator():
    given = syntax.parse_conditions("--given", [r"age=(19,39],[-1.5, Inf),(0\,19],b=(x,y)"])
    assert given == {"age": ["(19,39]", "[-1.5, Inf)", "(0,19]"], "b": ["(x", "y)"]}


def test_interval_labels_need_no_escape_and_other_commas_do(run_cli):
    rows = '"(0,19]","Oslo, Norway",y\n"(19,39]",Rome,n\n"(19,39]",Rome,y\n"(0,19]",Rome,n\n'
    Path("data.csv").write_text("age,city,ill\n" + rows * 5)
    assert run_cli("fit data.csv -o model").status == 0
    assert run_cli("table model ill --given age=(19,39]").parse_floats("count") == [5, 5]
    assert len(run_cli("contrast model ill=y --between age=(0,19],(19,39]").rows) == 1
    for command in ("table model ill --given", "smooth data.csv --levels"):
        assert "\\," in run_cli(f"{command} 'city=Oslo, Norway,Rome'").stderr


def test_stratum_column_is_variable_only_if_listed_in_columns(run_cli):
    Path("data.csv").write_text("area,ill\n" + "north,y\nnorth,n\nsouth,y\n" * 5)
    assert "In the design only: 'area'" in run_cli("fit data.csv --strata area -o model").stderr
    assert (
        "design only"
        not in run_cli("fit data.csv --strata area --columns area,ill -o model").stderr
    )
    assert run_cli("table model ill --by area").parse_floats("count") == [5, 5, 0, 5]
