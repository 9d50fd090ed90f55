"""What emitted C and emitted Python spell alike: the names of values, and the operands."""

import re
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

from kestrelc.backend.prose import describe_polynomial, summary
from kestrelc.ir.executable import Executable, Instruction, Plain, Stage

# A longer stage is a loop over a table: nobody reads it, and compilers are slow on long functions.
LONGEST_STRAIGHT_STAGE = 300
MOST_STRAIGHT_INSTRUCTIONS = 5000
Speller = Callable[["Listing", Stage], Iterable[str]]


class Listing:
    """A value is a local `vN`, or a cell `r[N]` if another stage or a table refers to it."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self.tabled = _bulky(executable.stages)
        self.cells = _assign_cells(executable.stages, self.tabled)

    def template_fields(self, statements: Speller, rows: Speller) -> dict[str, Any]:
        """What both templates read. A stage is spelled as statements, or as a table's rows."""
        stages = self.executable.stages
        return {
            "executable": self.executable,
            "summary": summary(self.executable),
            "describe_polynomial": describe_polynomial,
            "listing": self,
            "statements": {
                x.name: list(statements(self, x)) for x in stages if x.name not in self.tabled
            },
            "tables": {x.name: list(rows(self, x)) for x in stages if x.name in self.tabled},
        }

    def name(self, register: int) -> str:
        return f"r[{self.cells[register]}]" if register in self.cells else f"v{register}"

    def function(self, stage: Stage) -> str:
        """The prefix keeps a stage's name apart from keywords and from the support code."""
        return stage.name if re.match(r"stage\d", stage.name) else f"stage_{stage.name}"

    def uses_cells(self, stage: Stage) -> bool:
        return any(
            register in self.cells
            for step in stage.instructions
            for register in (step.result, *step.args)
        )

    def numbers(self, step: Instruction, index: Callable[[int | None], str]) -> list[str]:
        """The operands that follow the ciphertexts. `index` spells a vector's position."""
        numbers = [str(number) for number in step.numbers]
        if plain := step.plain:
            numbers += [self.factor(plain), index(plain.vector), index(plain.public)]
        return numbers

    def factor(self, plain: Plain) -> str:
        if plain.coefficient is None:
            return repr(float(plain.factor))
        weight = self.coefficient(plain.coefficient)
        if plain.factor == 1:
            return weight
        several = len(self.executable.coefficients[plain.coefficient].terms) > 1
        return f"{f'({weight})' if several else weight} * {float(plain.factor)!r}"

    def coefficient(self, position: int) -> str:
        """An expression such as `EXP_Q[1] - 2.0 * EXP_Q[3]`."""
        coefficient = self.executable.coefficients[position]
        name = self.executable.polynomials[coefficient.polynomial].name
        terms = [
            f"{name}[{i}]" if weight == 1 else f"{float(weight)!r} * {name}[{i}]"
            for i, weight in coefficient.terms
        ]
        return " + ".join(terms).replace("+ -1.0 * ", "- ").replace("+ -", "- ") or "0.0"


def _bulky(stages: tuple[Stage, ...]) -> set[str]:
    bulky, total = set(), 0
    for stage in sorted(stages, key=lambda stage: len(stage.instructions)):
        total += len(stage.instructions)
        if len(stage.instructions) > LONGEST_STRAIGHT_STAGE or total > MOST_STRAIGHT_INSTRUCTIONS:
            bulky.add(stage.name)
    return bulky


def _assign_cells(stages: tuple[Stage, ...], tabled: set[str]) -> dict[int, int]:
    """A cell is reused once its value is freed."""
    freed_in = {r: stage for stage in stages for step in stage.instructions for r in step.frees}
    cells: dict[int, int] = {}
    vacant: list[int] = []
    fresh = count()
    for stage in stages:
        for step in stage.instructions:
            if step.result is not None and (
                stage.name in tabled or freed_in.get(step.result) is not stage
            ):
                cells[step.result] = vacant.pop() if vacant else next(fresh)
            vacant += [cells[register] for register in step.frees if register in cells]
    return cells
