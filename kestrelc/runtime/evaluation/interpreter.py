"""Makes an executable's instructions into calls, and a program of calls into a service."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from kestrelc.ir.executable import Executable, Stage
from kestrelc.runtime.engines.protocol import Engine, SteppedEngine
from kestrelc.runtime.engines.vector_engine import VectorEngine
from kestrelc.runtime.evaluation.calls import Calls, Handle, Service
from kestrelc.runtime.evaluation.evaluator import Evaluator
from kestrelc.runtime.parties.client import Request

if TYPE_CHECKING:
    from kestrelc.runtime.vector.circuit import Circuit

# Hears of each stage as it ends.
Observer = Callable[[Stage], None]


def calls_of(executable: Executable, observer: Observer | None = None) -> Callable[[Calls], None]:
    coefficients, stages = executable.coefficient_values(), executable.stages

    def program(he: Calls) -> None:
        registers: dict[int, Handle] = {}
        for stage in stages:
            for step in stage.instructions:
                operands: list[Any] = [*(registers[arg] for arg in step.args), *step.numbers]
                if plain := step.plain:
                    weight = 1 if plain.coefficient is None else coefficients[plain.coefficient]
                    operands += [weight * plain.factor, plain.vector, plain.public]
                result = getattr(he, step.op)(*operands)
                if step.result is not None:
                    assert (result.level, result.degree) == (step.level, step.degree), step
                    registers[step.result] = result
                for register in step.frees:
                    del registers[register]
            if observer:
                he.when_reached(partial(observer, stage))

    return program


class Playing:
    """A circuit, which many clients may share, with one client's keys."""

    def __init__(self, circuit: "Circuit", engine: VectorEngine) -> None:
        self.circuit, self._keys = circuit, engine.loaded_keys()

    def evaluate(self, request: Request) -> list[Any]:
        return self.circuit.evaluate(self._keys, request)


def service(executable: Executable, engine: Engine, program: Callable[[Calls], None]) -> Service:
    """`executable` supplies the constants that `program` refers to."""
    spec, vectors, cache_bytes = executable.client, executable.vectors, executable.cache_bytes
    if isinstance(engine, VectorEngine):
        from kestrelc.runtime.vector.circuit import Circuit

        return Playing(Circuit(spec, program, vectors, cache_bytes), engine)
    return Evaluator(spec, cast(SteppedEngine, engine), program, vectors, cache_bytes)


def interpreter(
    executable: Executable, engine: Engine, observer: Observer | None = None
) -> Service:
    return service(executable, engine, calls_of(executable, observer))
