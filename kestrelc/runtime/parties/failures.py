"""Turns what an engine throws into the errors that users see."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kestrelc.errors import KestrelError, OutOfRangeError
from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import Array
from kestrelc.runtime.engines.protocol import Ciphertext, Engine
from kestrelc.runtime.parties.client import open_reply

# What pybind11 makes of C++ exceptions, other than running out of memory.
_ENGINE_EXCEPTIONS = (RuntimeError, ValueError, IndexError, OverflowError)


@contextmanager
def engine_errors(task: str) -> Iterator[None]:
    try:
        yield
    except _ENGINE_EXCEPTIONS as error:
        raise KestrelError(f"the engine could not {task}: {error}") from error


def open_or_refuse(
    spec: ClientSpec, engine: Engine, reply: Sequence[Ciphertext]
) -> dict[str, Array]:
    """Values that left their intervals can grow until the reply does not even decode."""
    try:
        return open_reply(spec, engine, reply)
    except _ENGINE_EXCEPTIONS as error:
        raise OutOfRangeError(
            f"the reply does not decrypt, as happens when a value overflows: {error}",
            hint="recalibrate with samples like this input, or with a larger --margin",
        ) from error
