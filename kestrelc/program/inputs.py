"""The forms in which the API takes arrays and sizes."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kestrelc.errors import CompileError, KestrelError
from kestrelc.runtime.files.arrays import Shape, conform, read_arrays
from kestrelc.runtime.files.stored import PathLike, path_of

Arrays = PathLike | Mapping[str, Any]
Samples = Arrays | Iterable[Mapping[str, Any]]


def named_arrays(arrays: Arrays) -> Mapping[str, Any]:
    if isinstance(arrays, str | os.PathLike):
        return read_arrays(path_of(arrays, "a file of arrays"))
    return arrays


def stacked_samples(samples: Samples, shapes: Mapping[str, Shape]) -> Mapping[str, Any]:
    """Arrays with a leading sample axis."""
    if isinstance(samples, str | os.PathLike | Mapping):
        return named_arrays(samples)
    if isinstance(samples, np.ndarray) or not isinstance(samples, Iterable):
        raise KestrelError(
            "samples are a file, a mapping from input names to arrays, or a list of such"
            f" mappings, but found a {type(samples).__name__}"
        )
    conformed = [conform(sample, shapes) for sample in samples]
    if not conformed:
        raise KestrelError("the list of samples is empty")
    return {name: np.stack([sample[name] for sample in conformed]) for name in shapes}


def size_in_bytes(size: str) -> int:
    """8G, 8GB and 8GiB are all 8 * 2 ** 30."""
    match = re.fullmatch(r"\s*(\d{1,20}\.?\d*|\.\d+)\s*(?:([KMGT])I?)?B?\s*", size.upper())
    if not match:
        raise CompileError(f"{size!r} is not a size", hint="write it as 8G, 1.5G or 512M")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))
