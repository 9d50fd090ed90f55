"""Runs an executable's instructions on an evaluator."""

from collections.abc import Callable
from typing import Any

from kestrelc.ir.executable import Executable, Stage
from kestrelc.runtime.engines.protocol import Engine
from kestrelc.runtime.evaluator import Evaluator, Handle

# Hears of each stage as it ends.
Observer = Callable[[Stage], None]


def interpreter(
    executable: Executable, engine: Engine, observer: Observer | None = None
) -> Evaluator:
    coefficients = executable.coefficient_values()

    def program(evaluator: Evaluator) -> None:
        registers: dict[int, Handle] = {}
        for stage in executable.stages:
            for step in stage.instructions:
                operands: list[Any] = [*(registers[arg] for arg in step.args), *step.numbers]
                if plain := step.plain:
                    weight = 1 if plain.coefficient is None else coefficients[plain.coefficient]
                    operands += [weight * plain.factor, plain.vector, plain.public]
                result = getattr(evaluator, step.op)(*operands)
                if step.result is not None:
                    assert (result.level, result.degree) == (step.level, step.degree), step
                    registers[step.result] = result
                for register in step.frees:
                    del registers[register]
            if observer and evaluator.running:
                observer(stage)

    return Evaluator(executable.client, engine, program, executable.vectors, executable.cache_bytes)
