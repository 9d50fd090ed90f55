"""The support code of an emitted script. It is copied there, with all that it reaches."""

import argparse
import hashlib
import io
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from kestrelc.errors import KestrelError, OutOfRangeError
from kestrelc.ir.placement import Vector
from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import Array
from kestrelc.runtime.engines.openfhe_engine import OpenFHE
from kestrelc.runtime.engines.openfhe_process import load_openfhe
from kestrelc.runtime.evaluation.calls import Calls, Handle
from kestrelc.runtime.evaluation.evaluator import Evaluator
from kestrelc.runtime.files.arrays import conform, read_arrays
from kestrelc.runtime.files.atomic import file_errors
from kestrelc.runtime.files.results import INSECURE, write_npz
from kestrelc.runtime.parties.client import input_shapes
from kestrelc.runtime.parties.session import Session, silent

# An operation, the cell for its result, its operands' cells, its numbers, and the cells to free.
Row = tuple[str, int | None, tuple[int, ...], tuple[Any, ...], tuple[int, ...]]


def run_table(he: Calls, r: dict[int, Handle], table: Sequence[Row]) -> None:
    for op, to, operands, numbers, frees in table:
        result = getattr(he, op)(*(r[cell] for cell in operands), *numbers)
        if to is not None:
            r[to] = result
        for cell in frees:
            del r[cell]


def read_side_file(path: Path, sha256: str) -> bytes:
    with file_errors("read this script's side file", path):
        data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != sha256:
        raise KestrelError(f"{path} is damaged, or belongs to another program")
    return data


def unpack_data(spec: ClientSpec, npz: bytes) -> tuple[list[Vector], dict[str, Array]]:
    """The constant vectors and the example input."""
    with np.load(io.BytesIO(npz)) as data:
        doubles = data["doubles"]
        vectors = [
            Vector(doubles[start:end].view(complex if is_complex else float), mask, turn)
            for start, end, is_complex, mask, turn in data["vectors"].tolist()
        ]
        return vectors, {name: data[f"example{i}"] for i, name in enumerate(spec.inputs)}


def _open_safetensors(path: Path) -> NoReturn:
    raise ValueError("this script reads only .npz and .npy files")


def run_encrypted(
    spec: ClientSpec,
    program: Callable[[Calls], None],
    vectors: Sequence[Vector],
    cache_bytes: int,
    arrays: Mapping[str, Array],
) -> tuple[dict[str, Array], float]:
    """Plays both client and server. Returns the outputs, and the seconds that the server took."""
    sample = conform(arrays, input_shapes(spec))
    try:
        load_openfhe()
    except ImportError as error:
        raise KestrelError(
            f"the openfhe package does not load: {error}",
            hint="on x86-64 Linux, use Python 3.10 and pip install openfhe==1.6.1.0.22.4",
        ) from None
    engine = OpenFHE(spec.parameters)

    def host(_: object) -> Evaluator:
        return Evaluator(spec, engine, program, vectors, cache_bytes)

    return Session(spec, engine, host, silent).run(sample)


def main(
    spec: ClientSpec,
    program: Callable[[Calls], None],
    cache_bytes: int,
    read_data: Callable[[], bytes],
) -> int:
    parser = argparse.ArgumentParser(description="Run the program under CKKS encryption.")
    parser.add_argument("--input", type=Path, help="a .npz file (default: the built-in example)")
    parser.add_argument("--output", type=Path, help="the .npz file to write")
    options = parser.parse_args()
    p = spec.parameters
    if not p.security_bits:
        print(INSECURE, file=sys.stderr)
    try:
        vectors, example = unpack_data(spec, read_data())
        arrays = read_arrays(options.input) if options.input else example
        if options.input and options.output and options.input.resolve() == options.output.resolve():
            raise KestrelError(f"cannot write {options.output}: it is also the input")
        outputs, seconds = run_encrypted(spec, program, vectors, cache_bytes, arrays)
        if options.output:
            write_npz(options.output, outputs, spec)
    except KestrelError as error:
        print(f"error: {error}", file=sys.stderr)
        return 3 if isinstance(error, OutOfRangeError) else 1
    except KeyboardInterrupt:
        return 130
    figures = {"ring_dim": p.ring_dim, "levels": p.levels, "security_bits": p.security_bits}
    print(json.dumps({"engine": OpenFHE.name, **figures, "eval_seconds": seconds}))
    return 0
