"""The commands `impute`, `outliers` and `score --explain`."""

from pathlib import Path

import pytest

PET_ROWS = "cat,miaow,1\ndog,woof,0\n" * 30


@pytest.fixture(autouse=True)
def write_pets_file(working_directory):
    lines = (PET_ROWS + "cat,,1\n,woof,\ncat,woof,1\n").splitlines()
    numbered_lines = [f"{number:03},{line}" for number, line in enumerate(lines)]
    (working_directory / "pets.csv").write_text(
        "\n".join(["id,pet,says,climbs", *numbered_lines, ""])
    )


def test_impute_from_data_matches_impute_from_model(run_cli):
    rows = run_cli("impute pets.csv --columns pet,says,climbs").rows
    assert [",".join(row.values()) for row in rows[60:]] == [
        "060,cat,miaow,1",
        "061,dog,woof,0",
        "062,cat,woof,1",
    ]
    assert run_cli("fit pets.csv --columns pet,says,climbs --missing-unknown -o model").status == 0
    assert run_cli("impute model pets.csv").rows == rows


def test_each_draw_is_complete_copy_with_independent_imputations(run_cli):
    Path("incomplete.csv").write_text("pet,says,climbs,group\n" + ",,,x\n" * 40)
    assert run_cli("fit pets.csv --columns pet,says,climbs -o model").status == 0
    rows = run_cli("impute model incomplete.csv --draws 2").rows
    assert [row["draw"] for row in rows] == ["1"] * 40 + ["2"] * 40
    assert {row["pet"] for row in rows[:40]} == {"cat", "dog"}
    assert all(all(row.values()) for row in rows)


def test_outliers_are_flagged_in_training_and_new_rows(run_cli):
    Path("pets.csv").write_text("pet,says,climbs\n" + PET_ROWS + "cat,woof,1\n")
    rows = run_cli("outliers pets.csv --explain --top 1").rows
    assert [row["outlier"] for row in rows] == ["0"] * 60 + ["1"]
    assert float(rows[60]["p_value"]) == pytest.approx(1 / 61)
    assert (rows[60]["unlikely_1"], rows[60]["expected_1"]) == ("says", "miaow")
    Path("new.csv").write_text("pet,says,climbs\ndog,woof,0\ndog,moo,0\n")
    assert run_cli("fit pets.csv -o model").status == 0
    assert run_cli("outliers model new.csv").parse_floats("outlier") == [0, 1]


def test_score_explains_only_observed_values(run_cli):
    assert run_cli("fit pets.csv --columns pet,says,climbs --missing-unknown -o model").status == 0
    rows = run_cli("score model pets.csv --explain").rows
    assert rows[62]["unlikely_1"] == "says"
    assert float(rows[62]["probability_1"]) < 0.1
    assert rows[61]["unlikely_1"] == "says"
    assert rows[61]["unlikely_2"] == rows[61]["probability_2"] == ""
    assert run_cli("score model pets.csv --explain -o scored.parquet").status == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("impute model", "Name a file of rows"),
        ("impute model survey.csv --bandwidth 0.2", "already fitted"),
        ("impute survey.csv --drop-missing", "Leave out --drop-missing"),
        ("outliers pets.csv --columns pet,says --missing-unknown", "complete rows"),
        ("outliers model pets.csv", "none of the model's columns"),
    ],
)
def test_invalid_option_is_named_in_error(run_cli, model_file, command, message):
    result = run_cli(command)
    assert result.status
    assert message in result.stderr


def test_summary_counts_missing_values_and_flagged_rows(run_cli):
    Path("pets.csv").write_text("pet,says,climbs\n" + PET_ROWS + "cat,,1\n" * 2 + ",woof,\n")
    assert run_cli("impute pets.csv").stderr == "Imputed 4 missing values in 3 of 63 rows.\n"
    assert run_cli("impute pets.csv --draws 2").stderr == (
        "Imputed 4 missing values in 3 of 63 rows, in each of 2 draws.\n"
    )
    Path("pets.csv").write_text("pet,says,climbs\n" + PET_ROWS + "cat,woof,1\n" * 2)
    assert (
        run_cli("outliers pets.csv").stderr == "Flagged 2 of 62 rows, at a contamination of 0.05.\n"
    )


def test_outliers_accepts_poststratified_model(run_cli):
    Path("pets.csv").write_text("pet,says,climbs\n" + PET_ROWS)
    Path("census.csv").write_text("pet,count\ncat,1\ndog,3\n")
    Path("new.csv").write_text("pet,says,climbs\ndog,woof,0\ndog,miaow,0\n")
    assert run_cli("fit pets.csv -o model").status == 0
    assert run_cli("poststratify model census.csv --count count -o national").status == 0
    rows = run_cli("outliers national new.csv --explain --top 1").rows
    assert [row["outlier"] for row in rows] == ["0", "1"]
    assert rows[1]["unlikely_1"] == "says"
