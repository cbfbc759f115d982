"""Loading a missing, foreign, corrupt or newer model file raises `CatsmoothError`."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest

import catsmooth as cs
from catsmooth.io.model_files.archive import read_model_file, write_model_file


@pytest.fixture
def model_path(tmp_path):
    """Return the path of a small, valid model file."""
    rows = {"a": list("xxyyz"), "b": [0, 1, 1, 1, 0]}
    cs.fit(rows, weights=[1, 2, 3, 1, 1], bandwidth="shared").save(tmp_path / "model")
    return tmp_path / "model"


def replace_member(model_path, name, content):
    """Rewrite the zip archive with `content` as the member `name`."""
    with zipfile.ZipFile(model_path) as archive:
        members = {member_name: archive.read(member_name) for member_name in archive.namelist()}
    with zipfile.ZipFile(model_path, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as archive:
        for member_name, member_content in (members | {name: content}).items():
            archive.writestr(member_name, member_content)


def assert_load_fails(model_path, message):
    with pytest.raises(cs.CatsmoothError, match=message):
        cs.load(model_path)


def test_missing_file_raises(tmp_path):
    assert_load_fails(tmp_path / "absent", "no model file")


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps({"format": 1})])
def test_other_file_format_raises(model_path, content):
    model_path.write_bytes(content)
    assert_load_fails(model_path, "not a catsmooth model")


def test_zip_without_manifest_raises(tmp_path):
    np.savez(tmp_path / "other.npz", x=np.arange(3))
    assert_load_fails(tmp_path / "other.npz", "not a catsmooth model")


def test_truncated_file_raises(model_path):
    content = model_path.read_bytes()
    for length in range(2, len(content), 37):
        model_path.write_bytes(content[:length])
        assert_load_fails(model_path, "truncated")


def test_changed_byte_raises_or_preserves_probabilities(model_path):
    content = model_path.read_bytes()
    expected = cs.load(model_path).table().probability
    error_count = 0
    for offset in range(0, len(content), 5):
        corrupted = bytearray(content)
        corrupted[offset] ^= 0x55
        model_path.write_bytes(corrupted)
        try:
            assert np.array_equal(cs.load(model_path).table().probability, expected)
        except cs.CatsmoothError:
            error_count += 1
    assert error_count > len(content) / 10


def test_newer_format_version_requests_upgrade(model_path):
    replace_member(model_path, "catsmooth.json", json.dumps({"format": 4}))
    assert_load_fails(model_path, "format 4.*Upgrade")


@pytest.mark.parametrize("key", ["type", "kind"])
def test_unknown_model_type_requests_upgrade(model_path, key):
    write_model_file(model_path, read_model_file(model_path) | {key: "future"})
    assert_load_fails(model_path, "Upgrade")


@pytest.mark.parametrize("depth", [100, 100_000])
def test_deeply_nested_manifest_raises(model_path, depth):
    nested_json = "[" * depth + "]" * depth
    replace_member(
        model_path, "catsmooth.json", f'{{"format": 1, "record": {{"a": {nested_json}}}}}'
    )
    assert_load_fails(model_path, "nested|recursion")


def test_excessive_decompressed_size_raises(model_path):
    replace_member(model_path, "0.npy", bytes(2**25))
    assert_load_fails(model_path, "unpacks to more than")


@pytest.mark.parametrize(("descr", "shape"), [("<f8", (2**40,)), ("|O", (1,))])
def test_array_header_is_validated_before_allocation(model_path, descr, shape):
    stream = io.BytesIO()
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    replace_member(model_path, "0.npy", stream.getvalue() + bytes(8))
    assert_load_fails(model_path, "an array does not")


@pytest.mark.parametrize(
    "corrupt_state",
    [
        lambda state: state["observations"]["codes"].fill(3),
        lambda state: state["observations"]["counts"].fill(np.nan),
        lambda state: state["observations"].update(codes=np.zeros((1, 2), np.uint8)),
        lambda state: state["observations"]["weights"]["row"].fill(2**40),
        lambda state: state["observations"]["weights"]["weight"].fill(-1),
        lambda state: state["observations"]["variables"][0].update(levels=["x", "x", "z"]),
        lambda state: state["observations"]["variables"][0].update(name="b"),
        lambda state: state["observations"].update(impossible=[[[0, 9]]]),
        lambda state: state["observations"].update(impossible=[[[0, 0]]]),
        lambda state: state["observations"].update(container="other"),
        lambda state: state["bandwidth"].fill(1.5),
        lambda state: state.update(bandwidth=np.zeros(3)),
        lambda state: state.update(kernel="other"),
        lambda state: state.update(kernel="ordinal", sizes=[10**6]),
        lambda state: state.update(criterion="other"),
        lambda state: state.pop("observations"),
    ],
)
def test_inconsistent_state_raises(model_path, corrupt_state):
    state = read_model_file(model_path)
    corrupt_state(state)
    write_model_file(model_path, state)
    assert_load_fails(model_path, "corrupt")
