"""`load`: constants from array files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kestrelc.errors import KestrelError
from kestrelc.frontend.builder import Builder, Term
from kestrelc.frontend.functions import Function
from kestrelc.frontend.hints import did_you_mean
from kestrelc.frontend.placeholders import unfilled_hint
from kestrelc.ir.tensor import Array, Dims, Tensor, outside_shape, union
from kestrelc.ir.tensor_graph import Value
from kestrelc.runtime.files.arrays import conform_weights, list_names, read_arrays


class Loader:
    """Opens each file once, and reads each array once for each shape that it is declared in."""

    def __init__(self, builder: Builder, directory: Path) -> None:
        self._builder = builder
        self._directory = directory
        self._dims: Dims | None = None
        self._files: dict[Path, Mapping[str, Array]] = {}
        self._loaded: dict[tuple[Path, str, Dims], Value] = {}

    def function(self) -> Function:
        return Function("load", ("path", "key"), self._load, {"key": ""})

    @contextmanager
    def declaring(self, dims: Dims) -> Iterator[None]:
        """For the value of a `const`, which may call a function that declares its own."""
        outer, self._dims = self._dims, dims
        try:
            yield
        finally:
            self._dims = outer

    def _load(self, file: Term, key: Term) -> Value:
        builder, dims = self._builder, self._dims
        if dims is None:
            hint = 'write const w[n, m] = load("layer.safetensors", "key")'
            raise builder.error("load needs the axes that a `const` declares", hint)
        file, key = builder.text(file), builder.text(key)
        path, sizes = self._directory / file, builder.graph.sizes
        if (path, key, dims) not in self._loaded:
            builder.budget.constant(union(*dims))
            try:
                array = self._read(path, key, outside_shape(dims, sizes))
            except KestrelError as error:
                hint = unfilled_hint(file) or unfilled_hint(key) or error.hint
                raise builder.error(error.message, hint) from None
            tensor = Tensor.from_outside(array, dims, sizes)
            self._loaded[path, key, dims] = builder.graph.const(tensor, weights=True)
        return self._loaded[path, key, dims]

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
