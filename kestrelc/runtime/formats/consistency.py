"""Checks that the parts of a stored program agree. A right checksum does not show that they do."""

import math
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from kestrelc.errors import KestrelError
from kestrelc.ir.evaluate import evaluate
from kestrelc.ir.executable import Executable, Instruction
from kestrelc.ir.placement import Placement
from kestrelc.ir.security import SECURE_BITS
from kestrelc.ir.spec import ClientSpec, Parameters, rotation_steps
from kestrelc.ir.tensor import Axes, Tensor, compute, outside_shape, union
from kestrelc.runtime.engines.simulator import Simulator
from kestrelc.runtime.evaluation.interpreter import interpreter
from kestrelc.runtime.files.arrays import conform
from kestrelc.runtime.files.container import damaged
from kestrelc.runtime.parties.client import input_shapes
from kestrelc.runtime.vector.checks import check_chain
from kestrelc.targets import TARGETS
from kestrelc.targets.primes import MAX_FIRST_BITS

# Far above anything that compiles. They only keep a wrong number from taking all the memory.
_MOST_LEVELS = 1000
_AXIS_BITS = 20
_MISMATCHES = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


@contextmanager
def rehearsing(origin: str) -> Iterator[None]:
    """Blames the file for whatever goes wrong in a trial of its content."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (*_MISMATCHES, KestrelError) as error:
        raise damaged(origin, f"its parts do not agree ({str(error)[:200]})") from error


def check_client(spec: ClientSpec, origin: str) -> None:
    with rehearsing(origin):
        _check_parameters(spec.parameters)
        _require(("vector" in spec.engines) == bool(spec.parameters.chain), "the engines")
        if spec.parameters.chain:
            check_chain(spec)
        _require(all(1 <= size <= 1 << _AXIS_BITS for size in spec.sizes.values()), "axis sizes")
        _require(0 < spec.rounding < math.inf, "rounding")
        _require(
            all(a in spec.sizes for dims in spec.inputs.values() for a in union(*dims)), "axes"
        )
        axes = _axes_of_steps(spec)
        for packing in (*spec.uploads, *spec.public_vectors):
            _require(0 <= packing.level <= spec.parameters.levels, "an upload's level")
            _check_placement(spec, packing.placement, axes[packing.step])
        _check_indices((check.step for check in spec.checks), spec.steps, "a check's step")
        readings = [(witness, union()) for check in spec.checks for witness in check.witnesses]
        for output in spec.outputs.values():
            held = union(walk.axis for walk in output.readings[0].placement[0].walks)
            _require(set(held) <= set(union(*output.dims)) <= set(spec.sizes), "an output's axes")
            readings += [(reading, held) for reading in output.readings]
        for reading, held in readings:
            _check_indices([reading.reply], spec.reply_levels, "a reply's number")
            _check_placement(spec, reading.placement, held)


def check_program(executable: Executable, origin: str) -> None:
    spec = executable.client
    check_client(spec, origin)
    steps = [step for stage in executable.stages for step in stage.instructions]
    plains = [step.plain for step in steps if step.plain]
    with rehearsing(origin):
        for vector in executable.vectors:
            _require(0 <= vector.mask < spec.parameters.slots, "a vector's mask")
            _require(vector.values.shape == (1 << vector.mask.bit_count(),), "a vector's length")
            _require(vector.values.dtype.kind in "biufc", "a vector's type")
        _check_indices((plain.vector for plain in plains), executable.vectors, "a vector's number")
        _check_indices((plain.public for plain in plains), spec.public_vectors, "a public's number")
        stored = {step.numbers[0] for step in steps if step.op == "store"}
        _require(stored == set(range(len(spec.reply_levels))), "the replies")
        rotations = {by for step in steps for by in _rotations(step, spec.parameters.slots)}
        _require(rotations <= set(spec.rotations), "the rotation keys")
        # A new service walks the program with no request, checking every register and level.
        interpreter(
            replace(executable, cache_bytes=0), Simulator(replace(spec.parameters, slots=1))
        )


def check_graphs(executable: Executable, origin: str) -> None:
    """These serve only to measure errors, so a server need not try them."""
    spec = executable.client
    with rehearsing(origin):
        zeros = {name: np.zeros(shape) for name, shape in input_shapes(spec).items()}
        example = conform(executable.example or zeros, input_shapes(spec))
        shapes = {name: outside_shape(y.dims, spec.sizes) for name, y in spec.outputs.items()}
        for graph in (executable.reference, executable.fitted):
            _require(graph.sizes.items() <= spec.sizes.items(), "axis sizes")
            outputs = evaluate(graph, example)
            _require({name: y.shape for name, y in outputs.items()} == shapes, "the outputs")


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(what)


def _check_indices(indices: Iterable[int | None], table: Sized, what: str) -> None:
    _require(all(index is None or 0 <= index < len(table) for index in indices), what)


def _check_parameters(p: Parameters) -> None:
    _require(p.ring_dim.bit_count() == p.slots.bit_count() == 1, "the ring")
    _require(0 < p.slots < p.ring_dim <= max(SECURE_BITS), "the ring")
    _require(0 < p.scale_bits <= p.first_bits <= MAX_FIRST_BITS, "the sizes of the primes")
    _require(0 < p.digits <= p.levels + 1 <= _MOST_LEVELS, "the levels")
    _require(0 < p.special_primes <= _MOST_LEVELS, "the special primes")
    _require(p.target in TARGETS and (p.target == "vector") == bool(p.chain), "the target")
    _require(
        len(p.primes) == (0 if p.bootstrapping and not p.chain else p.levels + 1), "the primes"
    )
    _require(all(prime > 1 for prime in p.primes), "the primes")


def _axes_of_steps(spec: ClientSpec) -> list[Axes]:
    """By running the client's steps with one position on each axis."""
    values: list[Tensor] = []
    for step in spec.steps:
        if step.op in ("input", "public"):
            axes = union(*spec.inputs[str(step.attrs["name"])])
        elif step.op == "const":
            axes = step.axes
            _require(len(step.values) == math.prod(spec.sizes[a] for a in axes), "a constant")
        else:
            axes = compute(step.op, [values[arg] for arg in step.args], step.attrs).axes
        values.append(Tensor(axes, np.zeros([1] * len(axes))))
    return [value.axes for value in values]


def _check_placement(spec: ClientSpec, placement: Placement, axes: Axes) -> None:
    for part in placement:
        _require(set(axes) <= {walk.axis for walk in part.walks} <= set(spec.sizes), "a layout")
        for walk in (walk for walk in part.walks if walk.runs is not None):
            places = 1 << len(walk.bits)
            _require(places <= spec.parameters.slots, "a layout's line")
            _require(all(0 <= k < len(walk.bits) for _, k in walk.bits), "a layout's line")
            _require(
                all(0 <= n <= places for run in walk.runs or () for n in run), "a layout's line"
            )


def _rotations(step: Instruction, slots: int) -> list[int]:
    if step.op == "sum_rotations":
        _require(step.numbers[-1] <= slots, "a sum of rotations")
        return rotation_steps(*step.numbers)
    return list(step.numbers) if step.op in ("rotate", "rotate_hoisted") else []
