"""The page that verifies the papers' theorems, and its sensitivity to wrong formulas."""

import dataclasses
import math
import re

import numpy as np
import pytest

import catsmooth as cs
from catsmooth import theory
from catsmooth.reproduce import (
    binary_errata,
    binary_loss_theorems,
    binary_theorems,
    page,
    reproduce,
    selection_theorems,
    simulations,
    table_theorems,
)
from catsmooth.reproduce.checks import Erratum, expect_at_least, expect_at_most, expect_near
from catsmooth.theory import asymptotics


def test_all_checks_pass_and_page_is_self_contained(tmp_path):
    result = reproduce(tmp_path / "new" / "directory", seed=1)
    assert [str(check) for check in result.checks if not check.passed] == []
    assert result.passed
    assert list(result.path.parent.iterdir()) == [result.path]
    html = result.path.read_text(encoding="utf-8")
    modules = table_theorems, selection_theorems, binary_theorems, binary_loss_theorems
    assert html.count("<img") == sum(len(module.THEOREMS) for module in modules)
    assert html.count('<section class="erratum">') == 18
    assert all(link.startswith(("#", "data:")) for link in re.findall('(?:src|href)="(.{6})', html))


def test_failed_check_is_reported_and_html_is_escaped(tmp_path, monkeypatch):
    erratum = Erratum("<script>", "a", "b", [expect_near("wrong", 1, 2, 0.5)])
    monkeypatch.setattr(
        page, "_verify_papers", lambda seed: [page.Paper("P", "T", "N", [], [erratum])]
    )
    result = reproduce(tmp_path)
    text = result.path.read_text(encoding="utf-8")
    assert not result.passed
    assert "0 of 1 checks pass" in text
    assert "<script>" not in text


def test_wrong_constant_fails_checks(monkeypatch):
    original = asymptotics._compute_case_b_constant
    monkeypatch.setattr(
        asymptotics, "_compute_case_b_constant", lambda *args: 1.05 * original(*args)
    )
    assert not all(check.passed for check in binary_theorems.verify_limit_optimum(None).checks)
    assert not all(check.passed for check in binary_errata._verify_case_b_constant().checks)


def get_failed_names(theorem):
    return [check.name for check in theorem.checks if not check.passed]


def test_wrong_likelihood_limit_fails_checks(monkeypatch):
    original = theory.first_order
    monkeypatch.setattr(
        theory, "first_order", lambda p: dataclasses.replace(original(p), kappa_likelihood=0.0)
    )
    shared_simulations = simulations.SharedSimulations(0, replications=2)
    theorem = selection_theorems.verify_likelihood(shared_simulations)
    assert len(get_failed_names(theorem)) == 2


def test_wrong_fluctuation_fails_checks(monkeypatch):
    def scale_cross_validation(loss, cross_validation):
        return theory.Fluctuation(loss, cross_validation / 10)

    monkeypatch.setattr(theory.losses, "Fluctuation", scale_cross_validation)
    theorem = binary_loss_theorems.verify_sparse_cross_validation(np.random.default_rng(0))
    expected = [f"{kind}, SSE - CV - T: simulated over exact" for kind in ("Centred", "Isotropic")]
    assert get_failed_names(theorem) == expected


def test_nan_fails_every_check():
    checks = (
        expect_near("", math.nan, 0, 1),
        expect_at_most("", math.nan, 1),
        expect_at_least("", math.nan, 1),
    )
    assert not any(check.passed for check in checks)


def test_file_at_output_directory_path_raises(tmp_path):
    (tmp_path / "existing").write_text("content")
    with pytest.raises(cs.CatsmoothError, match="Cannot create the directory"):
        reproduce(tmp_path / "existing")
