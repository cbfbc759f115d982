"""The commands `smooth`, `fit`, `table`, `score`, `sample` and `reproduce`."""

import io
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from tables import read_columns

import catsmooth as cs
from catsmooth.cli import queries, syntax

AGE_LEVELS = ["18-29", "30-44", "45-59", "60+"]


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("", {}),
        ("--columns renews,region", {"columns": ["renews", "region"]}),
        ("--kernel pseudo-bayes", {"kernel": "pseudo-bayes"}),
        ("--bandwidth 0.25 --drop-missing", {"bandwidth": 0.25, "missing": "drop"}),
        ("--radius 2 --bandwidth .3", {"kernel": cs.AitchisonAitken(radius=2), "bandwidth": 0.3}),
        ("--criterion least-squares", {"criterion": "least-squares"}),
        (
            "--columns age --columns region --bandwidth region=0.1,age=0.5",
            {"columns": ["age", "region"], "bandwidth": {"age": 0.5, "region": 0.1}},
        ),
        (
            f"--order age={','.join(AGE_LEVELS)} --order satisfaction --seed 3 --jobs 1",
            {"ordered": ["age", "satisfaction"], "levels": {"age": AGE_LEVELS}, "random_state": 3},
        ),
        (
            "--levels renews=yes,no,maybe --impossible renews=maybe,age=60+",
            {
                "levels": {"renews": ["yes", "no", "maybe"]},
                "impossible": [{"renews": "maybe", "age": "60+"}],
            },
        ),
    ],
)
def test_smooth_matches_api(run_cli, options, keywords):
    result = run_cli(f"smooth survey_weighted.csv --weight weight {options}")
    table = cs.fit("survey_weighted.csv", weights="weight", **keywords).table()
    assert list(result.rows[0])[: len(table.levels)] == list(table.levels)
    for name, values in table.numbers().items():
        np.testing.assert_allclose(result.parse_floats(name), values, rtol=1e-9)
    assert "observations of" in result.stderr


def test_counts_are_read_from_stdin(run_cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x,n\na,3\nb,1\n")))
    result = run_cli("smooth - --count n --bandwidth 0.25")
    assert result.parse_floats("probability") == pytest.approx([0.65, 0.35])


def test_multiple_files_are_concatenated(run_cli):
    result = run_cli("smooth symptoms.csv new_patients.csv --columns diagnosis --held-out")
    assert sum(result.parse_floats("count")) == 132
    assert "raw frequencies" in result.stderr


def test_file_options_override_format_detection(run_cli):
    Path("cyrillic.txt").write_bytes("title\nда|-99\nнет|1\nда|1\n".encode("cp1251"))
    options = "--skip 1 --no-header --delimiter | --encoding cp1251 --missing -99 --bandwidth 0"
    cells = [list(row.values())[:3] for row in run_cli(f"smooth cyrillic.txt {options}").rows]
    assert cells == [["да", "1", "1"], ["да", "", "1"], ["нет", "1", "1"], ["нет", "", "0"]]


def test_crosstab_cells_are_read_as_counts(run_cli):
    Path("cross.csv").write_text("hair,blue,brown\ndark,1,7\nfair,5,2\n")
    assert run_cli("smooth cross.csv --crosstab").parse_floats("count") == [1, 7, 5, 2]


def test_commas_and_equals_signs_in_labels_can_be_escaped(run_cli):
    Path("labels.csv").write_text('"a=b,c",d\n"1,000",x\n<=5,y\n<=5,\n')
    order_flags = r"--order 'a\=b\,c=<=5,1\,000' --bandwidth 0"
    assert run_cli(f"smooth labels.csv {order_flags} --given d=").parse_floats("probability") == [
        1,
        0,
    ]
    assert run_cli(rf"smooth labels.csv {order_flags} --given 'a\=b\,c=1\,000'").parse_floats(
        "count"
    ) == [1, 0, 0]


def test_escaped_labels_round_trip():
    rng = np.random.default_rng(0)
    for _ in range(200):
        name, *labels = ("".join(rng.choice(list("a,=\\é"), 4)) for _ in range(4))
        escaped = [
            text.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
            for text in (name, *labels)
        ]
        value = f"{escaped[0]}={','.join(escaped[1:])}"
        assert syntax.parse_level_lists("--order", [value]) == {name: labels}


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet", "out.xlsx"])
def test_output_is_written_in_each_format(run_cli, name):
    assert run_cli(f"smooth survey.csv --columns region --bandwidth 0.2 -o {name}").stdout == ""
    written_table = read_columns(name)
    assert written_table["region"] == ["east", "north", "south", "west"]
    assert sum(map(float, written_table["probability"])) == pytest.approx(1)


def test_fit_writes_html_report(run_cli):
    assert run_cli("fit survey.csv --columns region -o model --report page.html").status == 0
    assert "<svg" in Path("page.html").read_text(encoding="utf-8")


def test_table_matches_api(run_cli, model_file):
    result = run_cli(
        "table model renews age --given region=west --interval normal --confidence 0.8"
    )
    table = cs.load("model").table(
        "renews", "age", given={"region": "west"}, interval="normal", confidence=0.8
    )
    assert result.parse_floats("lower") == table.lower.tolist()
    assert "lower" not in run_cli("table model --interval none").rows[0]


def test_table_written_in_batches_matches_api(run_cli):
    rows = np.random.default_rng(0).integers(2, size=(50, 15))
    estimate = cs.fit(rows, bandwidth=0.2)
    estimate.save("model")
    expected = estimate.table(interval=None)
    assert len(list(expected.iterate_batches())) > 1
    actual = pd.read_csv(io.StringIO(run_cli("table model --interval none").stdout))
    np.testing.assert_allclose(actual.to_numpy(), expected.to_pandas().to_numpy(float))


@pytest.fixture
def small_batches(monkeypatch):
    """Make the reader split even a small file into several batches."""
    monkeypatch.setattr("catsmooth.io.readers.grid.BLOCK_SIZE", 200)


def test_score_preserves_columns_and_row_order(run_cli, model_file, small_batches):
    result = run_cli("score model survey_weighted.csv")
    input_lines = [line.rsplit(",", 2)[0] for line in result.stdout.splitlines()]
    assert input_lines == Path("survey_weighted.csv").read_text().splitlines()
    expected = cs.load("model").logpmf("survey_weighted.csv")
    np.testing.assert_allclose(result.parse_floats("log_probability"), expected)
    np.testing.assert_allclose(result.parse_floats("probability"), np.exp(expected))


def test_score_has_standard_errors_if_only_last_batch_is_simulated(run_cli, small_batches):
    rows = np.random.default_rng(0).choice(["no", "yes"], (9, 40))
    names = [f"q{number}" for number in range(40)]
    cs.fit(dict(zip(names, rows.T, strict=True))).save("model")
    rows[-1, 5:] = ""
    Path("new.csv").write_text("\n".join(map(",".join, [names, *rows])))
    *exact_errors, simulated_error = run_cli("score model new.csv").parse_floats("standard_error")
    assert exact_errors == [0] * 8
    assert simulated_error > 0


def test_score_reports_absent_columns_and_renames_conflicting_output(run_cli, model_file):
    Path("new.csv").write_text("region,probability\nwest,high\n")
    result = run_cli("score model new.csv")
    assert result.rows[0]["probability"] == "high"
    expected = cs.load("model").pmf({"region": "west"})
    assert result.parse_floats("probability_2") == pytest.approx(expected)
    assert "'age', 'satisfaction', 'renews'" in result.stderr


def test_unseen_level_in_last_batch_leaves_no_output_file(run_cli, model_file, small_batches):
    Path("new.csv").write_text("region,renews\n" + "west,no\n" * 20 + "moon,no\n")
    result = run_cli("score model new.csv -o scored.csv")
    assert result.status == 1
    assert not Path("scored.csv").exists()
    assert "'moon'" in result.stderr
    assert "--unseen rare" in result.stderr
    log_probabilities = run_cli("score model new.csv --unseen rare").parse_floats("log_probability")
    assert -np.inf < log_probabilities[-1] < log_probabilities[0]


def test_empty_result_has_header(run_cli, model_file):
    Path("new.csv").write_text("region,renews\n")
    assert run_cli("score model new.csv").stdout == "region,renews,log_probability,probability\n"
    assert run_cli("sample model -n 0").stdout == "region,age,satisfaction,renews\n"


def test_sample_follows_conditional_distribution_across_batches(run_cli, model_file):
    batch_size = queries.MAX_BATCH_VALUES // 4
    row_count = batch_size + 300
    result = run_cli(f"sample model -n {row_count} --given region=west --seed 0")
    rows = pd.read_csv(io.StringIO(result.stdout))
    assert len(rows) == row_count
    assert set(rows.region) == {"west"}
    assert rows[:300].to_csv(index=False) != rows[batch_size:].to_csv(index=False)
    expected = cs.load("model").table("renews", given={"region": "west"}).probability[0]
    assert (rows.renews == "no").mean() == pytest.approx(expected, abs=0.006)


def test_sample_is_reproducible_only_with_seed(run_cli, model_file):
    first, repeated, other_seed = (
        run_cli(f"sample model --seed {seed}").stdout for seed in (0, 0, 1)
    )
    assert first == repeated
    assert first != other_seed
    assert run_cli("sample model").stdout != run_cli("sample model").stdout


def test_rows_are_aligned_on_terminal(run_cli, model_file, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = run_cli("score model survey.csv").stdout.splitlines()
    assert lines[0].split()[-2:] == ["log_probability", "probability"]
    assert len(lines) == 151
    assert len(set(map(len, lines))) == 1


def test_dask_cluster_matches_local_results(run_cli, monkeypatch):
    # A job below this threshold would run locally.
    monkeypatch.setattr("catsmooth.compute.workers.MIN_THREADED_OPERATIONS", 0)
    from distributed import LocalCluster

    fit_command = "fit symptoms.csv --bandwidth shared -o model"
    assert run_cli(fit_command).status == 0
    expected = run_cli("score model new_patients.csv").parse_floats("log_probability")
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        scheduler_flag = f"--scheduler {cluster.scheduler_address}"
        assert run_cli(f"{fit_command} {scheduler_flag}").status == 0
        result = run_cli(f"score model new_patients.csv {scheduler_flag}")
        assert cluster.scheduler.n_tasks > 0
    assert result.parse_floats("log_probability") == pytest.approx(expected)


@pytest.mark.parametrize("passed", [True, False])
def test_reproduce_exit_status_reflects_checks(run_cli, monkeypatch, passed):
    def fake_run_checks(directory, seed):
        checks = [SimpleNamespace(passed=passed)]
        return SimpleNamespace(path=f"{directory}/{seed}.html", checks=checks, passed=passed)

    monkeypatch.setattr("catsmooth.cli.reproduce.run_checks", fake_run_checks)
    assert run_cli("reproduce -o out --seed 2")[:2] == (int(not passed), "out/2.html\n")


@pytest.mark.parametrize("command", ["smooth", "fit", "table", "score", "sample", "reproduce"])
def test_help_shows_examples(run_cli, command):
    assert run_cli(f"{command} --help").stdout.count(f"catsmooth {command} ") > 1


def test_version_is_printed(run_cli):
    assert run_cli("--version").stdout.startswith("catsmooth 0.")


def test_score_matches_column_names_case_insensitively(run_cli, model_file):
    Path("new.csv").write_text("REGION,Renews,age,satisfaction\nwest,yes,60+,3\n")
    assert run_cli("score model new.csv").stderr == ""


@pytest.mark.parametrize(
    "command", ["fit survey.csv -o new_model", "smooth survey.csv --bandwidth 0.1", "table model"]
)
def test_list_rows_adds_least_likely_rows_to_report(run_cli, model_file, command):
    assert run_cli(f"{command} --report page.html --list-rows").status == 0
    assert "Least likely rows" in Path("page.html").read_text(encoding="utf-8")


def test_list_rows_warns_if_report_has_no_joint_model(run_cli):
    result = run_cli("smooth survey.csv --table renews --by region --report page.html --list-rows")
    assert result.status == 0
    assert "--list-rows has no effect" in result.stderr
