"""The .npz file of a program's outputs, and the notices that results may have to carry."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import Array
from kestrelc.runtime.files.atomic import replacing

INSECURE = "INSECURE: compiled with --insecure, so its encryption protects nothing"
SIMULATED = "SIMULATED: nothing was encrypted"


def write_npz(
    path: Path, arrays: Mapping[str, Array], spec: ClientSpec, simulated: bool = False
) -> None:
    """numpy.savez can write neither a comment, nor an array that is called `file`."""
    caveats = [INSECURE] * (not spec.parameters.security_bits) + [SIMULATED] * simulated
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.comment = "\n".join(caveats).encode()
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
