"""A compiled program as bytes: MessagePack for its structure, and a blob for each array."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from typing import IO, Annotated, Any

import msgspec
import numpy as np

from kestrelc.approx.fit import Fit
from kestrelc.approx.inverse import Inverse
from kestrelc.ir.executable import Executable
from kestrelc.ir.tensor import Array, Axes, Tensor
from kestrelc.ir.tensor_graph import TensorGraph, TensorInfo, Value, Visibility
from kestrelc.runtime.files.container import Blob, Container, Kind, Label, container_bytes, damaged
from kestrelc.runtime.formats.consistency import check_program

_ATTRIBUTE_TYPES: dict[str, type] = {"Tensor": Tensor, "Fit": Fit, "Inverse": Inverse}


class _StoredArray(msgspec.Struct, array_like=True):
    # Numbers only: numpy would parse some other spellings as Python.
    dtype: Annotated[str, msgspec.Meta(pattern=r"\A[<>|][biufc][0-9]{1,2}\Z")]
    shape: tuple[int, ...]
    # Counted from the first blob after the structure.
    blob: int


class _StoredNode(msgspec.Struct):
    op: str
    args: tuple[int, ...]
    attrs: dict[str, Any]
    axes: Axes
    visibility: Visibility
    name: str


class _StoredGraph(msgspec.Struct):
    sizes: dict[str, int]
    nodes: list[_StoredNode]


def executable_to_bytes(executable: Executable) -> bytes:
    spec = executable.client
    label = Label(Kind.PROGRAM, spec.program_id, spec.parameters.security_bits)
    return container_bytes(label, _Encoder().blobs(executable))


def executable_from_bytes(data: bytes, origin: str) -> Executable:
    """`origin` names the data in messages."""
    return read_executable(io.BytesIO(data), origin)


def read_executable(stream: IO[bytes], origin: str) -> Executable:
    blobs = [blob.read() for blob in Container(stream, origin, Kind.PROGRAM).blobs()]
    try:
        executable = msgspec.msgpack.decode(
            blobs[0], type=Executable, dec_hook=_Decoder(blobs[1:]).hook
        )
    except (msgspec.DecodeError, LookupError, ValueError, RecursionError) as error:
        raise damaged(origin, f"it does not describe a program ({error})") from None
    check_program(executable, origin)
    return executable


class _Encoder:
    def __init__(self) -> None:
        self._arrays: list[Array] = []
        self._blob_by_digest: dict[bytes, int] = {}

    def blobs(self, executable: Executable) -> Iterator[Blob]:
        yield Blob.of(msgspec.msgpack.encode(executable, enc_hook=self._hook))
        for array in self._arrays:
            yield Blob.of(array.tobytes())

    def _hook(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            digest = hashlib.sha256(value.tobytes()).digest()
            blob = self._blob_by_digest.setdefault(digest, len(self._arrays))
            if blob == len(self._arrays):
                self._arrays.append(value)
            return _StoredArray(value.dtype.str, value.shape, blob)
        if isinstance(value, TensorGraph):
            return _StoredGraph(value.sizes, [*map(self._node, value)])
        raise NotImplementedError(f"a compiled program cannot hold a {type(value).__name__}")

    def _node(self, node: Value) -> _StoredNode:
        attrs = {name: self._attribute(value) for name, value in node.attrs.items()}
        args, info = tuple(arg.id for arg in node.args), node.info
        return _StoredNode(node.op, args, attrs, info.axes, info.visibility, info.name)

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return [*map(self._attribute, value)]
        if isinstance(value, Tensor):
            # Arithmetic on an array without axes gives a numpy scalar.
            value = Tensor(value.axes, np.asarray(value.array))
        kind = type(value).__name__
        return {kind: value} if kind in _ATTRIBUTE_TYPES else value


class _Decoder:
    def __init__(self, blobs: Sequence[bytes]) -> None:
        self._blobs = blobs

    def hook(self, kind: type, value: Any) -> Any:
        if kind is TensorGraph:
            return self._graph(msgspec.convert(value, _StoredGraph))
        stored = msgspec.convert(value, _StoredArray)
        return np.frombuffer(self._blobs[stored.blob], stored.dtype).reshape(stored.shape)

    def _graph(self, stored: _StoredGraph) -> TensorGraph:
        graph = TensorGraph(stored.sizes)
        nodes: list[Value] = []
        for node in stored.nodes:
            attrs = {name: self._attribute(value) for name, value in node.attrs.items()}
            info = TensorInfo(node.axes, node.visibility, node.name)
            nodes.append(graph.intern(node.op, [nodes[arg] for arg in node.args], attrs, info))
        return graph

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._attribute, value))
        if isinstance(value, dict):
            ((kind, fields),) = value.items()
            return msgspec.convert(fields, _ATTRIBUTE_TYPES[kind], dec_hook=self.hook)
        return value
