"""The client's side: it lays out, scales and checks, and does none of the attention."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kestrelc.errors import OutOfRangeError
from kestrelc.ir.placement import gather, read
from kestrelc.ir.spec import Check, ClientSpec, Output, Packing
from kestrelc.ir.tensor import Array, Tensor, compute, outside_shape, union
from kestrelc.runtime.engines.protocol import Ciphertext, Engine


@dataclass(frozen=True)
class Request:
    ciphertexts: Sequence[Ciphertext]
    public_vectors: Sequence[Array]


def input_shapes(spec: ClientSpec) -> dict[str, tuple[int, ...]]:
    return {name: outside_shape(dims, spec.sizes) for name, dims in spec.inputs.items()}


def make_request(spec: ClientSpec, engine: Engine, arrays: Mapping[str, Array]) -> Request:
    """`arrays` are float64 and have the program's shapes."""
    values = _cleartext_values(spec, arrays)
    for check in spec.checks:
        if check.step is not None:
            if np.isnan(values[check.step].array).any():
                raise _not_finite(spec, values, check.step)
            enforce_on(check, values[check.step])

    def pack(packing: Packing) -> Array:
        vector = gather(values[packing.step], packing.placement, spec.sizes, spec.parameters.slots)
        if not np.isfinite(vector := vector * packing.gain).all():
            raise _not_finite(spec, values, packing.step)
        return vector

    with np.errstate(all="ignore"):
        ciphertexts = [engine.encrypt(pack(upload), upload.level) for upload in spec.uploads]
        return Request(ciphertexts, [*map(pack, spec.public_vectors)])


def open_reply(spec: ClientSpec, engine: Engine, reply: Sequence[Ciphertext]) -> dict[str, Array]:
    """The outputs, once every witness has shown that the plan's assumptions held."""
    vectors = [engine.decrypt(ciphertext) for ciphertext in reply]
    for check in spec.checks:
        for witness in check.witnesses:
            for part in witness.placement:
                values, positions = read(vectors[witness.reply], part, spec.sizes)
                _enforce(check, values * witness.gain, positions)
    return {name: _unpack(spec, output, vectors) for name, output in spec.outputs.items()}


def _cleartext_values(spec: ClientSpec, arrays: Mapping[str, Array]) -> list[Tensor]:
    values: list[Tensor] = []
    for step in spec.steps:
        if step.op in ("input", "public"):
            name = str(step.attrs["name"])
            values.append(Tensor.from_outside(arrays[name], spec.inputs[name], spec.sizes))
        elif step.op == "const":
            shape = [spec.sizes[axis] for axis in step.axes]
            values.append(Tensor(step.axes, np.reshape(step.values, shape)))
        else:
            values.append(compute(step.op, [values[arg] for arg in step.args], step.attrs))
    return values


def inputs_behind(spec: ClientSpec) -> list[set[str]]:
    """For each step, the inputs that `_cleartext_values` works it out from."""
    behind: list[set[str]] = []
    for step in spec.steps:
        if step.op in ("input", "public"):
            behind.append({str(step.attrs["name"])})
        else:
            args = () if step.op == "const" else step.args
            behind.append({name for arg in args for name in behind[arg]})
    return behind


def _not_finite(spec: ClientSpec, values: Sequence[Tensor], index: int) -> OutOfRangeError:
    """Blames the step where it began. A constant is only ever infinite as a mask."""
    spoilt = [
        step.op != "const" and not np.isfinite(value.array).all()
        for step, value in zip(spec.steps, values, strict=True)
    ]
    index %= len(values)
    while earlier := [arg for arg in spec.steps[index].args if 0 <= arg < index and spoilt[arg]]:
        index = earlier[0]
    op = spec.steps[index].op
    cause = "a division by zero" if op in ("div", "floordiv", "mod") else f"the result of {op}"
    names = ", ".join(map(repr, sorted(inputs_behind(spec)[index]))) or "constants"
    return OutOfRangeError(
        f"a value that is computed from {names} is NaN or infinite:"
        f" it comes from {cause if spoilt[index] else 'a mask or an overflow'}"
    )


def enforce_on(check: Check, tensor: Tensor) -> None:
    positions = np.indices(tensor.array.shape, sparse=True)
    _enforce(check, tensor.array, dict(zip(tensor.axes, positions, strict=True)))


def _enforce(check: Check, values: Array, positions: Mapping[str, Array]) -> None:
    excess = np.nan_to_num(np.maximum(check.lo - values, values - check.hi), nan=np.inf)
    if not (excess > 0).any():
        return
    worst = np.unravel_index(excess.argmax(), np.shape(excess))
    place = ", ".join(
        f"{check.roles.get(axis, '')} {axis}={np.broadcast_to(index, values.shape)[worst]}".strip()
        for axis, index in positions.items()
    )
    value, *ends = (x * check.unit + check.origin for x in (values[worst], check.lo, check.hi))
    raise OutOfRangeError(
        f"{check.what} is {value:.4g}{place and f' at {place}'},"
        f" outside [{min(ends):.4g}, {max(ends):.4g}]",
        hint=check.advice,
    )


def _unpack(spec: ClientSpec, output: Output, vectors: Sequence[Array]) -> Array:
    axes = union(walk.axis for walk in output.readings[0].placement[0].walks)
    result = np.zeros([spec.sizes[axis] for axis in axes])
    for reading in output.readings:
        for part in reading.placement:
            values, positions = read(vectors[reading.reply], part, spec.sizes)
            index = tuple(positions[axis] for axis in axes)
            result[index] = values * reading.gain if axes else values[0] * reading.gain
    rounded = np.round(result / spec.rounding) * spec.rounding
    return Tensor.of(axes, rounded).to_outside(output.dims, spec.sizes)
