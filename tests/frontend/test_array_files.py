"""Arrays as users supply them."""

import json
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

from kestrelc.errors import KestrelError
from kestrelc.runtime.files import arrays
from kestrelc.runtime.files.arrays import conform, conform_weights, read_arrays, samples

X = np.arange(6.0).reshape(2, 3)
SHAPES = {"x": (2, 3)}
WRITERS = {
    "x.npy": np.save,
    "a.npz": lambda path, x: np.savez(path, x=x, other=np.array([None])),
    "é packed.npz": lambda path, x: np.savez_compressed(path, x=x),
    "a.safetensors": lambda path, x: save_file({"x": np.ascontiguousarray(x)}, path),
}


def refusal(function, *arguments):
    with pytest.raises(KestrelError) as caught:
        function(*arguments)
    return str(caught.value)


def read(path):
    return conform(read_arrays(path), SHAPES)["x"]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i8", "u1", "?"])
def test_every_format_type_and_order_gives_the_same_array(tmp_path, name, dtype):
    x = X.astype(dtype)
    for saved in (x, np.asfortranarray(x), x[None]):
        WRITERS[name](tmp_path / name, saved)
        assert_array_equal(read(tmp_path / name), x.astype(float), strict=True)


@pytest.mark.parametrize("name", WRITERS)
def test_bfloat16(tmp_path, name):
    x = (X - 2.5).astype(ml_dtypes.bfloat16)
    for saved in (x, np.asfortranarray(x)):
        WRITERS[name](tmp_path / name, saved)
        assert_array_equal(read(tmp_path / name), X - 2.5, strict=True)


def test_bfloat16_as_numpy_loads_it(tmp_path):
    x, n = (np.array(values, ml_dtypes.bfloat16) for values in ([X, -X], 1.5))
    np.savez(tmp_path / "a.npz", x=x, n=n)
    with np.load(tmp_path / "a.npz") as loaded:
        second = samples(loaded, {**SHAPES, "n": ()})[1]
    assert (second["x"].tolist(), second["n"]) == ((-X).tolist(), 1.5)


def write_safetensors(path, kind, shape, data):
    entry = {"dtype": kind, "shape": shape, "data_offsets": [0, len(data)]}
    header = json.dumps({"x": entry}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    return read_arrays(path)


@pytest.mark.parametrize(
    ("kind", "data", "values", "nan"),
    [
        ("F8_E4M3", "38 c4 7e 01", [1, -3, 448, 2**-9], "7f"),
        ("F8_E5M2", "3c c2 7b 01", [1, -3, 57344, 2**-16], "7f"),
        ("F8_E4M3FNUZ", "40 cc 7f 01", [1, -3, 240, 2**-10], "80"),
        ("F8_E5M2FNUZ", "40 c6 7f 01", [1, -3, 57344, 2**-17], "80"),
        ("F8_E8M0", "7f 80 8f 7e", [1, 2, 65536, 0.5], "ff"),
    ],
)
def test_float8_is_read_as_its_bits_say(tmp_path, kind, data, values, nan):
    file = write_safetensors(tmp_path / "a.safetensors", kind, [4], bytes.fromhex(data))
    assert conform(file, {"x": (4,)})["x"].tolist() == values
    assert [sample["x"] for sample in samples(file, {"x": ()})] == values
    assert conform_weights("x", file["x"], (4,)).tolist() == values
    file = write_safetensors(
        tmp_path / "b.safetensors", kind, [9], bytes.fromhex(data + nan + data)
    )
    assert "NaN at index [4]" in refusal(samples, file, {"x": ()})


@pytest.mark.parametrize(
    ("kind", "size", "words"), [("F4", 3, "packed type F4"), ("C64", 48, "complex64")]
)
def test_other_safetensors_types_are_refused_by_name(tmp_path, kind, size, words):
    file = write_safetensors(tmp_path / "a.safetensors", kind, [2, 3], bytes(size))
    assert words in refusal(conform, file, SHAPES)


@pytest.mark.parametrize("name", ["x.npy", "a.npz"])
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "int4"])
def test_a_type_that_numpy_did_not_record_is_not_guessed(tmp_path, name, dtype):
    assert_array_equal(conform({"x": X.astype(dtype)}, SHAPES)["x"], X, strict=True)
    WRITERS[name](tmp_path / name, X.astype(dtype))
    assert "do not record which float8" in refusal(read, tmp_path / name)


def test_lists_and_scalars():
    sample = conform({"x": X.tolist(), "n": 3, "extra": None}, {**SHAPES, "n": ()})
    assert {name: array.tolist() for name, array in sample.items()} == {"x": X.tolist(), "n": 3}


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float8_e4m3fn, torch.bfloat16, torch.float16, torch.float64):
        tensor = torch.tensor(X.T, dtype=dtype, requires_grad=True).T
        assert_array_equal(conform({"x": tensor}, SHAPES)["x"], X, strict=True)
    assert "not an array" in refusal(conform, {"x": torch.ones(2, 3, device="meta")}, SHAPES)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"X": X}, "expected 'x' of shape (2, 3), but found 'X'\nhint: rename 'X' to 'x'"),
        ({"arr_0": X}, "numpy.savez(file, x=...)"),
        (X, "expected a mapping"),
        ({"x": X.T}, "shape (3, 2), but expected (2, 3)\nhint: it may be transposed"),
        ({"x": X.ravel()}, "shape (6,)"),
        ({"x": [X, X]}, "holds 2 samples"),
        ({"x": np.where(X == 5, np.nan, X)}, "NaN at index [1, 2]"),
        ({"x": np.where(X == 1, np.inf, X)}, "holds inf at index [0, 1]"),
        ({"x": np.where(X == 3, -np.inf, X)}, "holds -inf at index [1, 0]"),
        ({"x": X + 0j}, "complex128"),
        ({"x": X.astype(object)}, "object"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"x": [[1, 2, 3], [4]]}, "not an array"),
    ],
)
def test_wrong_arrays(given, words):
    assert words in refusal(conform, given, SHAPES)


def test_the_suggested_transpose_gives_the_expected_shape():
    message = refusal(samples, {"q": np.ones((7, 4, 2, 3))}, {"q": (2, 3, 4)})
    assert ".transpose(0, 2, 3, 1)" in message


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_files(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, X)
    data = path.read_bytes()
    for size in (0, 5, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:size])
        assert f"cannot read {path}" in refusal(read, path)


def test_a_flipped_bit_fails_the_archives_checksum(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=X)
    path.write_bytes(path.read_bytes().replace(X.tobytes(), (X + 1).tobytes()))
    assert "CRC" in refusal(read, path)


def test_files_that_hold_no_arrays(tmp_path):
    (tmp_path / "a.pt").touch()
    assert "expected a .npz" in refusal(read_arrays, tmp_path / "a.pt")
    assert "no such file" in refusal(read_arrays, tmp_path / "none.npz")
    assert "not a file" in refusal(read_arrays, tmp_path)


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", x=X.astype(object))
    assert "cannot read" in refusal(read, tmp_path / "a.npz")


def test_zip_bombs(tmp_path, monkeypatch):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, x=np.zeros(100_000))
    assert read_arrays(path)["x"].size == 100_000
    monkeypatch.setattr(arrays, "MAX_UNPACKED_BYTES", 10_000)
    assert "unpacks to 800,128 bytes" in refusal(read_arrays, path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", b"")
    assert "compressed in a way" in refusal(read, path)


def test_samples_share_an_array_that_has_no_sample_axis():
    stack = np.arange(24, dtype=np.float16).reshape(4, 2, 3)
    found = samples({"x": stack, "keep": [True, False]}, {**SHAPES, "keep": (2,)})
    assert_array_equal([sample["x"] for sample in found], stack.astype(float), strict=True)
    assert_array_equal(found[-1]["keep"], np.array([1.0, 0]), strict=True)
    assert [sample["x"][0, 0] for sample in found[1::2]] == [6, 18]


def test_one_sample_needs_no_sample_axis_and_samples_may_keep_a_batch_axis():
    assert [sample["x"].tolist() for sample in samples({"x": X}, SHAPES)] == [X.tolist()]
    assert [sample["x"].shape for sample in samples({"x": [[X], [X]]}, SHAPES)] == [(2, 3)] * 2


def test_samples_are_checked_at_once():
    shapes = {"x": (2, 3), "y": (2, 3)}
    assert "2 in 'x', 3 in 'y'" in refusal(samples, {"x": [X] * 2, "y": [X] * 3}, shapes)
    assert "at least one" in refusal(samples, {"x": np.ones((0, 2, 3))}, SHAPES)
    assert "NaN at index [1, 0, 0]" in refusal(samples, {"x": [X, X * np.nan]}, SHAPES)


def test_samples_are_converted_one_at_a_time():
    stack = np.ones((100, 10_000), np.float16)
    tracemalloc.start()
    try:
        assert samples({"x": stack}, {"x": (10_000,)})[7]["x"].sum() == 10_000
        assert tracemalloc.get_traced_memory()[1] < stack.nbytes / 4
    finally:
        tracemalloc.stop()
