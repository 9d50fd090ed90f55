"""`load`: constants from array files."""

from collections.abc import Mapping
from pathlib import Path

from kestrelc.errors import KestrelError
from kestrelc.frontend.builder import Builder, Term
from kestrelc.frontend.functions import Function
from kestrelc.frontend.hints import did_you_mean
from kestrelc.ir.tensor import Array, Dims, Tensor, outside_shape, union
from kestrelc.ir.tensor_graph import Value
from kestrelc.runtime.arrays import conform_weights, list_names, read_arrays


class Loader:
    def __init__(self, builder: Builder, directory: Path) -> None:
        # Those of the `const` whose value is being lowered.
        self.dims: Dims | None = None
        self._builder = builder
        self._directory = directory
        self._files: dict[Path, Mapping[str, Array]] = {}

    def function(self) -> Function:
        return Function("load", ("path", "key"), self._load, {"key": ""})

    def _load(self, file: Term, key: Term) -> Value:
        builder, dims = self._builder, self.dims
        if dims is None:
            hint = 'write const w[n, m] = load("layer.safetensors", "key")'
            raise builder.error("load needs the axes that a `const` declares", hint)
        builder.budget.constant(union(*dims))
        path, name = self._directory / builder.text(file), builder.text(key)
        try:
            array = self._read(path, name, outside_shape(dims, builder.graph.sizes))
        except KestrelError as error:
            raise builder.error(error.message, error.hint) from None
        tensor = Tensor.from_outside(array, dims, builder.graph.sizes)
        return builder.graph.const(tensor, weights=True)

    def _read(self, path: Path, key: str, shape: tuple[int, ...]) -> Array:
        if path not in self._files:
            self._files[path] = read_arrays(path)
        arrays = self._files[path]
        if path.suffix.lower() == ".npy":
            (key,) = arrays
        if key not in arrays:
            message = f"{path} has no array '{key}'" if key else f"load needs a key for {path}"
            hint = did_you_mean(key, arrays, f"it holds {list_names(arrays)}")
            raise KestrelError(message, hint=hint)
        return conform_weights(key, arrays[key], shape)
