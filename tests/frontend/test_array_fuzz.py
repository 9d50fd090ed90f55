"""Damaged array files are read or refused, and never raise anything else."""

import io
import random
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save

from kestrelc.errors import KestrelError
from kestrelc.runtime.files.arrays import conform, read_arrays, samples

SHAPES = {"x": (2, 3)}
DTYPES = ["<f2", "<f4", ">f8", "<i8", "u1", "?", "g", "<c8", "<U2", "<M8[s]", "f4,i2"]
FRAGMENTS = [
    *(b"-1", b"0", b"9" * 12, b"9" * 30, b"(", b"[", b"{", b"'", b'"', b",", b"\n", b"\0", b"L"),
    *(b"|O", b"V0", b"S0", b"True", b"None", b"F8_E4M3", b"BF16", b"BOOL", b"C64", b"\xff" * 4),
]


def damage(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(len(data), rng.choice([80, 10_000])) + 1)
        fragment = rng.choice([*FRAGMENTS, *(rng.randbytes(1) for _ in range(10))])
        match rng.randrange(8):
            case 0:
                del data[at:]
            case 1:
                data[at : at + rng.randrange(3)] = fragment
            case _:
                data[at : at + len(fragment)] = fragment
    return bytes(data)


def damaged_file(rng):
    """A suffix and the bytes of a file."""
    values = np.arange(6.0).reshape(rng.choice([(2, 3), (1, 2, 3), (3, 2)]))
    suffix = rng.choice([".npy", ".npz", ".safetensors"])
    if suffix == ".safetensors":
        dtype = rng.choice([ml_dtypes.bfloat16, np.float16, np.float32, np.int32, bool])
        return suffix, damage(save({"x": values.astype(dtype), "y": values}), rng)
    npy, npz = io.BytesIO(), io.BytesIO()
    np.save(npy, values.astype(rng.choice(DTYPES), order=rng.choice("CF")))
    if suffix == ".npy":
        return suffix, damage(npy.getvalue(), rng)
    # Damage done before zipping gets past the archive's checksum.
    inside = rng.random() < 0.5
    with zipfile.ZipFile(npz, "w", rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])) as file:
        file.writestr("x.npy", damage(npy.getvalue(), rng) if inside else npy.getvalue())
    return suffix, npz.getvalue() if inside else damage(npz.getvalue(), rng)


def is_accepted(path):
    try:
        arrays = read_arrays(path)
        found = [*samples(arrays, SHAPES), conform(arrays, SHAPES)]
    except KestrelError:
        return False
    for sample in found:
        assert (sample["x"].shape, sample["x"].dtype) == ((2, 3), np.float64)
        assert np.isfinite(sample["x"]).all()
    return True


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_damaged_files_are_read_or_refused(tmp_path):
    rng = random.Random(0)
    outcomes = set()
    for _ in range(600):
        suffix, data = damaged_file(rng)
        path = tmp_path / f"x{suffix}"
        path.write_bytes(data)
        outcomes.add((suffix, is_accepted(path)))
    assert len(outcomes) == 6
