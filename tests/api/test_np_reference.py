"""Agreement with R's np package. `CATSMOOTH_NP_REFERENCE` can name another case directory."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import catsmooth as cs

REFERENCE_DIRECTORY = Path(
    os.environ.get("CATSMOOTH_NP_REFERENCE", Path(__file__).parents[1] / "reference/np")
)
CASES = json.loads((REFERENCE_DIRECTORY / "values.json").read_text())["cases"]


@pytest.mark.parametrize("criterion", ["likelihood", "least-squares"])
@pytest.mark.parametrize("name", CASES)
def test_values_match_np_and_minimum_is_no_worse(name, criterion):
    case, key = CASES[name], criterion.replace("-", "_")
    options = {"levels": case["levels"], "ordered": case["ordered"], "criterion": criterion}
    bandwidth = dict(zip(case["levels"], case["w"], strict=True))
    data_path = REFERENCE_DIRECTORY / f"{name}.csv"
    fixed = cs.fit(data_path, bandwidth=bandwidth, **options)
    assert fixed.criterion_value == pytest.approx(case[key], rel=1e-9)
    cells = dict(zip(case["levels"], zip(*case["cells"], strict=True), strict=True))
    np.testing.assert_allclose(fixed.pmf(cells), case["probability"], rtol=1e-9)
    best = cs.fit(data_path, bandwidth="each", **options)
    assert best.criterion_value <= case[f"best_{key}"] + 1e-10 * abs(case[f"best_{key}"])
    refitted = cs.fit(data_path, bandwidth=best.bandwidth, **options)
    assert refitted.criterion_value == pytest.approx(best.criterion_value, rel=1e-12)


def test_bandwidths_convert_to_and_from_np_lambda():
    case = CASES["unobserved_level"]
    level_counts = [len(labels) for labels in case["levels"].values()]
    np.testing.assert_allclose(cs.to_lambda(case["w"], level_counts), case["np_bandwidth"])
    np.testing.assert_allclose(cs.from_lambda(case["np_bandwidth"], level_counts), case["w"])
    with pytest.raises(cs.CatsmoothError, match="outside"):
        cs.from_lambda(0.6)
