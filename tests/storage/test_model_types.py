"""Saving and loading every model type, and loading the files of earlier releases."""

import json

import numpy as np
import pandas as pd
import pytest
from saved_models import (
    CURRENT_FORMAT_DIRECTORY,
    MODEL_FACTORIES,
    STORAGE_DIRECTORY,
    compute_predictions,
    get_model_and_queries,
)
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.io.model_files.archive import read_model_file, write_model_file


def test_every_model_type_has_frozen_file():
    assert {path.stem for path in CURRENT_FORMAT_DIRECTORY.glob("*.model")} == set(MODEL_FACTORIES)


@pytest.mark.parametrize(
    "path",
    sorted(STORAGE_DIRECTORY.glob("version*/*.model")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_released_file_reproduces_its_probabilities(path):
    """A failure means that users' saved models changed. Never regenerate these files."""
    expected = json.loads(path.with_suffix(".json").read_text())
    actual = compute_predictions(cs.load(path), expected["queries"])
    np.testing.assert_allclose(actual, expected["probabilities"], rtol=1e-9)


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_round_trip_preserves_model(name, tmp_path):
    model, queries = get_model_and_queries(name)
    model.save(tmp_path / "model")
    loaded = cs.load(tmp_path / "model")
    assert np.array_equal(compute_predictions(loaded, queries), compute_predictions(model, queries))
    if isinstance(model, cs.Estimate):
        assert loaded.levels == model.levels
        assert loaded.bandwidth == model.bandwidth
        assert np.array_equal(loaded.table("a", "d").probability, model.table("a", "d").probability)
        expected_sample = model.sample(20, random_state=0)
        assert np.array_equal(loaded.sample(20, random_state=0)["d"], expected_sample["d"])
        assert loaded.summary() == model.summary()


@pytest.mark.parametrize("method", ["auto", "classical", "conditional"])
@pytest.mark.parametrize(
    ("labels", "has_feature_names"),
    [(np.array(["no", "yes"]), True), (np.array([-3, 7]), False), (np.array([False, True]), True)],
    ids=["text", "int", "bool"],
)
def test_round_trip_preserves_classifier(method, labels, has_feature_names, tmp_path):
    codes, classes = sample_latent_classes(40, [2, 3, 4], classes=2)
    rows = pd.DataFrame(codes, columns=list("abc")).astype(str) if has_feature_names else codes
    model = cs.KernelClassifier(method=method).fit(rows, labels[classes])
    model.save(tmp_path / "model")
    loaded = cs.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert loaded.bandwidth_ == model.bandwidth_
    assert loaded.irrelevant_ == model.irrelevant_
    assert hasattr(loaded, "feature_names_in_") == has_feature_names
    for actual, expected in zip(
        (loaded.predict(rows), loaded.predict_proba(rows), *loaded.explain(rows)),
        (model.predict(rows), model.predict_proba(rows), *model.explain(rows)),
        strict=True,
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)


def find_float_arrays(state):
    """Yield the container and the key of each float array outside the observations."""
    for key, value in state.items() if isinstance(state, dict) else enumerate(state):
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size:
            # No probability depends on "value" or "penalty". A background sample's "numbers" may be
            # NaN.
            if key not in ("value", "penalty", "numbers"):
                yield state, key
        elif isinstance(value, dict | list) and key != "observations":
            yield from find_float_arrays(value[:1] if key == "chains" else value)


@pytest.mark.parametrize(
    "corrupt_array", [lambda array: array * np.nan, lambda array: array[:-1]], ids=["nan", "short"]
)
@pytest.mark.parametrize(
    "name",
    ["radius", "pairwise-table", "pairwise-chains", "classifier-auto", "classifier-conditional"],
)
@pytest.mark.parametrize("version", [1, 2, 3])
def test_corrupt_parameter_array_raises(version, name, corrupt_array, tmp_path):
    state = read_model_file(STORAGE_DIRECTORY / f"version{version}" / f"{name}.model")
    write_model_file(tmp_path / "model", state, format_version=version)
    cs.load(tmp_path / "model")
    array_locations = list(find_float_arrays(state))
    assert array_locations
    for container, key in array_locations:
        original = container[key]
        container[key] = corrupt_array(original)
        write_model_file(tmp_path / "model", state, format_version=version)
        container[key] = original
        with pytest.raises(cs.CatsmoothError, match="corrupt"):
            cs.load(tmp_path / "model")


def test_unknown_classifier_type_requests_upgrade(tmp_path):
    state = read_model_file(CURRENT_FORMAT_DIRECTORY / "classifier-auto.model")
    write_model_file(tmp_path / "model", state | {"kind": "later"})
    with pytest.raises(cs.CatsmoothError, match="Upgrade"):
        cs.load(tmp_path / "model")
