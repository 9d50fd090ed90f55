"""Turns a scheduled graph into stages of instructions, and the tables that they refer to."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from itertools import groupby
from typing import Generic, TypeVar

from kestrelc.approx.fit import Fit
from kestrelc.ir.executable import Coefficient, Instruction, Plain, Polynomial, Stage
from kestrelc.ir.order import execution_order
from kestrelc.ir.slot_graph import Cipher, Clear, Pending, SlotGraph, Source

Entry = TypeVar("Entry", bound=Hashable)
NUMBERS = {
    "rotate": ("step",),
    "drop": ("level",),
    "sum_rotations": ("stride", "first", "count"),
    "bootstrap": ("shrink", "grow"),
}


class Table(dict[Entry, int], Generic[Entry]):
    """Numbers its entries as they are first asked for."""

    def __missing__(self, entry: Entry) -> int:
        return self.setdefault(entry, len(self))


class Linearized:
    def __init__(self, graph: SlotGraph) -> None:
        self.vectors: Table[Pending] = Table()
        self.publics: Table[Source] = Table()
        self.coefficients: Table[Coefficient] = Table()
        self._fits: Table[Fit] = Table()
        self._ports = {x: i for op in ("upload", "reply") for i, x in enumerate(graph.find(op))}
        self._rotations = Counter(node.args[0] for node in graph.find("rotate"))
        self._registers: dict[Cipher, int] = {}
        self._hoisted: dict[Cipher, int] = {}
        self._steps: list[Instruction] = []
        self._origins: list[str] = []
        order = execution_order(graph)
        for node, following in zip(order[::-1], [order[-1], *order[:0:-1]], strict=True):
            node.info.stage = following.info.stage if node.op == "upload" else node.info.stage
        for node in order:
            self._expand(node)
            self._origins += [node.info.stage] * (len(self._steps) - len(self._origins))
        self.stages = self._staged(_with_frees(self._steps))

    def _emit(
        self,
        node: Cipher,
        op: str,
        *args: int,
        numbers: tuple[int, ...] = (),
        by: Clear | None = None,
    ) -> int:
        result = len(self._steps)
        plain = self._plain(by) if by else None
        self._steps.append(
            Instruction(
                op,
                None if op == "store" else result,
                args,
                numbers,
                plain,
                (),
                node.info.level,
                node.info.degree,
            )
        )
        return result

    def _plain(self, clear: Clear) -> Plain:
        fit, terms = clear.coefficient or (None, ())
        return Plain(
            float(clear.factor),
            None if clear.vector is None else self.vectors[clear.vector],
            None if clear.public is None else self.publics[clear.public],
            None if fit is None else self.coefficients[Coefficient(self._fits[fit], terms)],
        )

    def _expand(self, node: Cipher) -> None:
        op, args = node.op, [self._registers[arg] for arg in node.args]
        numbers = tuple(int(node[name]) for name in NUMBERS.get(op, ()))
        if op in ("upload", "reply"):
            result = self._emit(
                node, "store" if args else "load", *args, numbers=(self._ports[node],)
            )
        elif op in ("product", "weighted", "add"):
            if op == "product":
                terms = (
                    self._emit(node, "mul", *args[at : at + 2]) for at in range(0, len(args), 2)
                )
            elif op == "weighted":
                terms = (
                    self._emit(node, "mul_plain", x, by=by)
                    for x, by in zip(args, node["by"], strict=True)
                )
            else:
                terms = (x for x in args)
            result = next(terms)
            for term in terms:
                result = self._emit(node, "add", result, term)
        elif op == "offset":
            result = self._emit(node, "add_plain", *args, by=node["by"])
        elif op == "rotate" and self._rotations[node.args[0]] > 1:
            if node.args[0] not in self._hoisted:
                self._hoisted[node.args[0]] = self._emit(node, "hoist", *args)
            result = self._emit(
                node, "rotate_hoisted", *args, self._hoisted[node.args[0]], numbers=numbers
            )
        elif op == "bootstrap" and node.info.real:
            result = self._emit(node, "bootstrap_real", *args, numbers=numbers)
        else:
            result = self._emit(node, op, *args, numbers=numbers)
        self._registers[node] = result

    def _staged(self, steps: list[Instruction]) -> tuple[Stage, ...]:
        stages: list[Stage] = []
        for origin, run in groupby(zip(self._origins, steps, strict=True), lambda pair: pair[0]):
            word = re.sub(r"[^A-Za-z0-9]+", "_", origin).strip("_")[:40] or "value"
            stages.append(
                Stage(f"stage{len(stages) + 1}_{word}", origin, tuple(step for _, step in run))
            )
        return tuple(stages)

    def polynomials(self) -> tuple[Polynomial, ...]:
        seen: Counter[str] = Counter()
        made = []
        for fit in self._fits:
            name = f"{'recip' if fit.source == 'inverse' else fit.source}_Q".upper()
            seen[name] += 1
            target = {"inverse": "1 / x", "power": f"x ** {fit.exponent:g}"}.get(
                fit.source, f"{fit.source}(x)"
            )
            target = str(fit.formula or target)
            if fit.squarings:
                target = (
                    f"exp(x / {2**fit.squarings}), which {fit.squarings} squarings turn into exp(x)"
                )
            numbered = name if seen[name] == 1 else f"{name}{seen[name]}"
            made.append(
                Polynomial(
                    numbered, f"{target}; error {fit.error:.1e}", fit.lo, fit.hi, fit.chebyshev
                )
            )
        return tuple(made)


def _with_frees(steps: list[Instruction]) -> list[Instruction]:
    """Also adds in place to an operand that is not read again, nor in the request or reply."""
    last_reader = {arg: at for at, step in enumerate(steps) for arg in step.args}
    shared = {
        step.result if step.op == "load" else step.args[0]
        for step in steps
        if step.op in ("load", "store")
    }
    result = []
    for at, step in enumerate(steps):
        frees = tuple(arg for arg in dict.fromkeys(step.args) if last_reader[arg] == at)
        spare = [arg for arg in frees if arg not in shared]
        if step.op == "add" and spare and len(set(step.args)) == 2:
            step = replace(
                step, op="accumulate", args=step.args[:: 1 if spare[0] == step.args[0] else -1]
            )
        result.append(replace(step, frees=frees))
    return result
