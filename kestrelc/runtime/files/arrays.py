"""Arrays as users supply them: read from files, and checked against a program's shapes."""

import difflib
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, overload

import numpy as np

from kestrelc.errors import KestrelError
from kestrelc.ir.tensor import Array

Shape = tuple[int, ...]

# An archive that passes both is a zip bomb. Masks and zeros compress this well, but are small.
MAX_UNPACKED_BYTES = 2**28
MAX_COMPRESSION_RATIO = 100

_SAFETENSORS_TYPES = {
    "BOOL": "?",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "C64": "<c8",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_UNRECORDED_TYPE = (
    "numpy's files do not record which float8, or other type of one byte, an array had; "
    "save it as float32, or in a .safetensors file"
)

_read_array: Callable[..., Array] = np.lib.format.read_array


def read_arrays(path: Path) -> Mapping[str, Array]:
    """The arrays of a file, each read when it is asked for. A .npy's is named by its stem."""
    openers = {".npz": _open_npz, ".npy": _open_npy, ".safetensors": _open_safetensors}
    with _reading(path):
        if not path.is_file():
            raise ValueError("it is not a file" if path.exists() else "there is no such file")
        if path.suffix.lower() not in openers:
            raise ValueError("expected a .npz, .npy or .safetensors file")
        return openers[path.suffix.lower()](path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    # On damaged files numpy, zipfile and safetensors raise a dozen unrelated types.
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error) or "it is truncated or damaged"
        raise KestrelError(f"cannot read {path}: {reason[:300]}") from None


class _ArrayFile(Mapping[str, Array]):
    def __init__(self, path: Path, names: Iterable[str], read: Callable[[str], Array]) -> None:
        self._path, self._names, self._read = path, dict.fromkeys(names), read

    def __getitem__(self, name: str) -> Array:
        if name not in self._names:
            raise KeyError(name)
        with _reading(self._path):
            return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _read_npy(stream: IO[bytes]) -> Array:
    try:
        return _read_array(stream, allow_pickle=False)
    except ValueError as error:
        # numpy writes float8_e5m2 under a name that it cannot read.
        if str(error).endswith("f1'"):
            raise ValueError(_UNRECORDED_TYPE) from None
        raise


def _open_npy(path: Path) -> _ArrayFile:
    def read(_: str) -> Array:
        with path.open("rb") as stream:
            return _read_npy(stream)

    return _ArrayFile(path, [path.stem], read)


def _open_npz(path: Path) -> _ArrayFile:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is truncated, or was not written by numpy.savez")
    archive = zipfile.ZipFile(path)
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    unpacked = sum(member.file_size for member in members.values())
    if unpacked > max(MAX_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size):
        raise ValueError(
            f"it unpacks to {unpacked:,} bytes, over the limit of {MAX_COMPRESSION_RATIO} times "
            "its size; if that is right, save it without compression"
        )

    def read(name: str) -> Array:
        # zipfile bounds the output of these methods only, and numpy writes no others.
        if members[name].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"'{name}' is compressed in a way that numpy.savez does not use")
        with archive.open(members[name]) as stream:
            array = _read_npy(stream)
            # The checksum is tested only at the end of the member.
            if stream.read(1):
                raise ValueError(f"'{name}' is damaged: it holds more data than its shape")
        return array

    return _ArrayFile(path, members, read)


def _open_safetensors(path: Path) -> _ArrayFile:
    import ml_dtypes  # noqa: F401 (teaches numpy bfloat16 and float8)
    import safetensors

    # The library checks the header against the file, but cannot hand float8 to numpy.
    checked: Any = safetensors.safe_open(path, framework="numpy")
    content = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    header = json.loads(content[8:start].tobytes())

    def read(name: str) -> Array:
        kind, shape, (first, end) = (header[name][k] for k in ("dtype", "shape", "data_offsets"))
        if kind not in _SAFETENSORS_TYPES:
            raise ValueError(f"'{name}' has the packed type {kind}; save it as float32")
        stored = np.array(content[start + first : start + end])
        return stored.view(_SAFETENSORS_TYPES[kind]).reshape(shape)

    return _ArrayFile(path, checked.keys(), read)


def conform(arrays: Mapping[str, Any], shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """One sample, in float64 and in exactly these shapes. Other arrays are ignored."""
    sample = {}
    for name, array in _select(arrays, shapes):
        sample[name] = _float64(_single(name, array, shapes[name]))
        _check_finite(name, sample[name])
    return sample


def conform_weights(name: str, values: Any, shape: Shape) -> Array:
    """As `conform`, for a constant, which may hold the -inf of a mask."""
    array = _float64(_single(name, _real_array(name, values), shape))
    _check_finite(name, array, allow_mask=True)
    return array


def samples(arrays: Mapping[str, Any], shapes: Mapping[str, Shape]) -> Sequence[dict[str, Array]]:
    """The samples along a leading axis. An array without that axis is shared by them all."""
    stacked, shared = {}, {}
    for name, array in _select(arrays, shapes):
        shape = shapes[name]
        if array.shape == shape:
            shared[name] = array
        elif array.shape[1:] in (shape, (1, *shape)):
            stacked[name] = array.reshape(len(array), *shape)
        else:
            raise _wrong_shape(name, array.shape, shape, sampled=True)
        _check_finite(name, array)
    counts = {len(array) for array in stacked.values()} or {1}
    if len(counts) > 1 or counts == {0}:
        found = ", ".join(f"{len(array)} in '{name}'" for name, array in stacked.items())
        raise KestrelError(f"expected equal numbers of samples, at least one, but found {found}")
    return _Samples(stacked, shared, counts.pop())


class _Samples(Sequence[dict[str, Array]]):
    """Converts a sample when it is indexed: float64 can be many times the size of the file."""

    def __init__(self, stacked: dict[str, Array], shared: dict[str, Array], count: int) -> None:
        self._stacked, self._shared, self._count = stacked, shared, count

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> dict[str, Array]: ...
    @overload
    def __getitem__(self, index: slice) -> "_Samples": ...
    def __getitem__(self, index: int | slice) -> "dict[str, Array] | _Samples":
        chosen = range(self._count)[index]
        picked = {name: array[index] for name, array in self._stacked.items()}
        if isinstance(chosen, range):
            return _Samples(picked, self._shared, len(chosen))
        return {name: _float64(array) for name, array in {**picked, **self._shared}.items()}


def list_names(names: Iterable[object]) -> str:
    quoted = [repr(str(name)[:100]) for name in names]
    more = f" and {len(quoted) - 12} more" if len(quoted) > 12 else ""
    return ", ".join(quoted[:12]) + more or "no arrays"


def _select(arrays: Mapping[str, Any], shapes: Mapping[str, Shape]) -> Iterator[tuple[str, Array]]:
    expected = ", ".join(f"'{name}' of shape {shape}" for name, shape in shapes.items())
    if not isinstance(arrays, Mapping):
        found = type(arrays).__name__
        raise KestrelError(f"expected a mapping with {expected}, but found a {found}")
    if missing := [name for name in shapes if name not in arrays]:
        spare = {str(name).lower(): name for name in arrays if name not in shapes}
        close = difflib.get_close_matches(missing[0].lower(), spare, n=1, cutoff=0.3)
        raise KestrelError(
            f"missing {list_names(missing)}: expected {expected}, but found {list_names(arrays)}",
            hint=f"rename {list_names([spare[close[0]]])} to '{missing[0]}'"
            if close
            else f"name each array when saving, as in numpy.savez(file, {missing[0]}=...)",
        )
    for name in shapes:
        yield name, _real_array(name, arrays[name])


def _real_array(name: str, values: Any) -> Array:
    try:
        if hasattr(values, "detach"):
            # numpy takes neither a torch tensor that has a gradient, nor torch's bfloat16.
            values = values.detach()
            if values.is_floating_point() and values.element_size() < 4:
                values = values.float()
        array = np.asarray(values)
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise KestrelError(f"'{name}' is not an array of numbers: {error}") from None
    if array.dtype == "V1":
        raise KestrelError(f"'{name}' holds bytes of no known type: {_UNRECORDED_TYPE}")
    if array.dtype == "V2":
        # numpy saves bfloat16, the upper half of a float32, as two bytes of no type.
        return np.asarray(array.view("<u2").astype(np.uint32) << 16).view(np.float32)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise KestrelError(f"'{name}' must hold real numbers, but its type is {array.dtype}")
    return array


def _float64(array: Array) -> Array:
    # A signalling NaN or a long double that overflows is reported afterwards, with its place.
    with np.errstate(all="ignore"):
        return np.asarray(array, dtype=np.float64, order="C")


def _single(name: str, array: Array, shape: Shape) -> Array:
    if array.shape not in (shape, (1, *shape)):
        raise _wrong_shape(name, array.shape, shape, sampled=False)
    return array.reshape(shape)


def _wrong_shape(name: str, found: Shape, shape: Shape, sampled: bool) -> KestrelError:
    leading = max(0, len(found) - len(shape))
    hint = ""
    if leading == 1 and found[1:] == shape:
        hint = f"it holds {found[0]} samples, and one is needed here"
    elif sorted(found[leading:]) == sorted(shape) and leading <= 1:
        # Pairing the axes by rank of size keeps those of equal size in their order.
        sources = np.argsort(found[leading:], stable=True)
        order = leading + sources[np.argsort(np.argsort(shape, stable=True))]
        hint = f"it may be transposed: try .transpose{(*range(leading), *order.tolist())}"
    expected = f"{shape}, after any sample axis" if sampled else f"{shape}"
    return KestrelError(f"'{name}' has shape {found}, but expected {expected}", hint=hint)


def _check_finite(name: str, array: Array, allow_mask: bool = False) -> None:
    if not array.size:
        return
    # The extremes need no temporary array, and any NaN reaches both.
    with np.errstate(all="ignore"):
        least, most = float(array.min()), float(array.max())
        if most < np.inf and (allow_mask or least > -np.inf):
            return
        flat = array.argmin() if most < np.inf else array.argmax()
    place = [int(i) for i in np.unravel_index(flat, array.shape)]
    found = "NaN" if np.isnan(most) else "-inf" if most < np.inf else "inf"
    raise KestrelError(f"'{name}' holds {found} at index {place}, but must be finite")
