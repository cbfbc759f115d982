"""The accessors of results, which agree with the long form and respect suppression."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import catsmooth as cs

GROUP_SIZES = [60, 5, 40]


@pytest.fixture(scope="module")
def data():
    rng, group = np.random.default_rng(0), np.repeat(list("abc"), GROUP_SIZES)
    return {"group": group, "y": rng.random(105) < 0.5, "x": rng.normal(size=105)}


@pytest.mark.parametrize("options", [{}, {"clusters": np.arange(105) % 15}, {"bandwidth": 0}])
@pytest.mark.parametrize(("method", "column"), [("table", "y"), ("mean", "x")])
def test_every_accessor_is_nan_in_suppressed_rows(data, method, column, options):
    original = getattr(cs.fit(data, **options), method)(column, by="group")
    result = original.suppress_rows(min_count=10)
    suppressed_mask = (original.to_pandas().group == "b").to_numpy()
    names = {*original.numbers(), "estimate", "cv", "raw_error"}
    for name in names:
        if (values := getattr(original, name)) is not None:
            expected = np.where(suppressed_mask, np.nan, values)
            assert_array_equal(getattr(result, name), expected, err_msg=name)
    if original.interval == "model":
        assert_array_equal(result.draws(3), np.where(suppressed_mask, np.nan, original.draws(3)))
    if method == "table":
        assert_array_equal(np.isnan(result.to_numpy()).ravel(), suppressed_mask)
        assert_array_equal(result.subgroup_counts, [60, np.nan, 40])
        assert result.observations == 105


def test_flagged_rows_keep_integer_counts(data):
    table = cs.fit(data).table("y", by="group").flag_rows(min_count=10)
    assert table.subgroup_counts.tolist() == GROUP_SIZES
    assert table.count.dtype == table.subgroup_counts.dtype == np.int64


@pytest.mark.parametrize("bandwidth", [0, "each"])
def test_quantile_of_kernel_estimate_names_the_options(data, bandwidth):
    with pytest.raises(cs.CatsmoothError, match=r"kernel estimate.*bandwidth") as error:
        cs.fit(data, bandwidth=bandwidth).quantile("x")
    assert "model file" not in str(error.value)
