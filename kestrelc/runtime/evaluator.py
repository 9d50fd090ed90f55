"""The server's side: the operations that a compiled program calls, on any engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kestrelc.errors import KestrelError
from kestrelc.ir.placement import Vector
from kestrelc.ir.spec import ClientSpec, refreshed_level, rotation_steps
from kestrelc.runtime.client import Request
from kestrelc.runtime.dataflow import Dataflow, Task
from kestrelc.runtime.engines.protocol import Ciphertext, Engine, Plaintext

PlainKey = tuple[float, int | None, int | None, int, int]
# A key switch is split over the cores even if a few small operations run beside it.
WEIGHTS = {
    **dict.fromkeys(("hoist", "rotate_hoisted"), 4),
    **dict.fromkeys(("relinearize", "rotate", "conjugate"), 8),
    **dict.fromkeys(("add_rotations", "bootstrap"), 12),
}


@dataclass(frozen=True)
class Handle:
    """A ciphertext that may not be ready yet, with the level and scale degree that it must have."""

    task: Task
    level: int
    degree: int


class Evaluator:
    """Runs `program`, a function that calls the methods below, on one request after another.

    Constants are encoded once, up to `cache_bytes` of them, and the rest when they are needed.
    """

    def __init__(
        self,
        spec: ClientSpec,
        engine: Engine,
        program: Callable[["Evaluator"], None],
        vectors: Sequence[Vector],
        cache_bytes: int,
    ) -> None:
        self.spec, self.engine, self._program, self._vectors = spec, engine, program, vectors
        self._cache: dict[PlainKey, Task] = {}
        self._room = cache_bytes
        self._reply: dict[int, Task] = {}
        # With no request, the program only shows which constants it needs, and at which levels.
        self._request: Request | None = None
        self._run()

    @property
    def running(self) -> bool:
        return self._request is not None

    def evaluate(self, request: Request) -> list[Any]:
        """The reply's ciphertexts."""
        self._request = request
        try:
            self._run()
            return [self._reply[index].value for index in range(len(self.spec.reply_levels))]
        finally:
            self._request, self._reply = None, {}

    def _run(self) -> None:
        with Dataflow(self.engine.workers, self.engine.share_cores) as self._flow:
            self._program(self)

    def _call(self, op: str, level: int, degree: int, *operands: Any) -> Handle:
        if self._request is None:
            return Handle(Task(), level, degree)

        def work(*values: Any) -> Any:
            result = getattr(self.engine, op)(*values)
            return result if op == "hoist" else self._checked(op, result, level, degree)

        tasks = [x.task if isinstance(x, Handle) else Task(value=x) for x in operands]
        task = self._flow.issue(
            work, *tasks, consumes=op == "accumulate", weight=WEIGHTS.get(op, 1)
        )
        return Handle(task, level, degree)

    def _checked(self, op: str, x: Ciphertext, level: int, degree: int) -> Ciphertext:
        if (found := self.engine.state(x)) != (level, degree):
            raise KestrelError(
                f"{op} left a ciphertext at (level, degree) {found} on {self.engine.name},"
                f" and the plan has {(level, degree)}"
            )
        return x

    def _like(self, op: str, x: Handle, *others: Any) -> Handle:
        return self._call(op, x.level, x.degree, x, *others)

    def _encode(self, key: PlainKey) -> Plaintext:
        factor, vector, public, level, degree = key
        values = np.array([factor])
        if vector is not None:
            values = values * self._vectors[vector].period()
        if public is not None and self._request:
            values = np.resize(values, self.spec.parameters.slots)
            values = values * self._request.public_vectors[public]
        return self.engine.encode(values, level, degree)

    def _with_plain(self, op: str, x: Handle, degree: int, key: PlainKey) -> Handle:
        size = 8 * self.spec.parameters.ring_dim * (x.level + 2)
        if key not in self._cache and key[2] is None and size <= self._room:
            self._cache[key] = self._flow.issue(partial(self._encode, key))
            self._room -= size
        plain = self._cache.get(key)
        if self.running and not plain:
            plain = self._flow.issue(partial(self._encode, key))
        return self._call(op, x.level, degree, x, Handle(plain or Task(), x.level, degree))

    def load(self, index: int) -> Handle:
        level = self.spec.uploads[index].level
        x = self._request and self._checked("load", self._request.ciphertexts[index], level, 1)
        return Handle(Task(value=x), level, 1)

    def store(self, x: Handle, index: int) -> None:
        self._reply[index] = x.task

    def add(self, x: Handle, y: Handle) -> Handle:
        return self._like("add", x, y)

    def accumulate(self, x: Handle, y: Handle) -> Handle:
        """x + y. It uses up x."""
        return self._like("accumulate", x, y)

    def sub(self, x: Handle, y: Handle) -> Handle:
        return self._like("sub", x, y)

    def negate(self, x: Handle) -> Handle:
        return self._like("negate", x)

    def mul(self, x: Handle, y: Handle) -> Handle:
        return self._call("mul", x.level, x.degree + y.degree, x, y)

    def add_plain(
        self, x: Handle, factor: float, vector: int | None = None, public: int | None = None
    ) -> Handle:
        # Always as a vector: OpenFHE's releases disagree on how to scale a number that is added.
        return self._with_plain(
            "add_plain", x, x.degree, (factor, vector, public, x.level, x.degree)
        )

    def mul_plain(
        self, x: Handle, factor: float, vector: int | None = None, public: int | None = None
    ) -> Handle:
        if vector is None and public is None:
            number = self.engine.encode(float(factor), x.level, 1)
            return self._call("mul_plain", x.level, x.degree + 1, x, number)
        return self._with_plain("mul_plain", x, x.degree + 1, (factor, vector, public, x.level, 1))

    def times_i(self, x: Handle) -> Handle:
        return self._like("times_i", x)

    def relinearize(self, x: Handle) -> Handle:
        return self._like("relinearize", x)

    def rescale(self, x: Handle) -> Handle:
        return self._call("rescale", x.level - 1, x.degree - 1, x)

    def drop(self, x: Handle, level: int) -> Handle:
        return self._call("drop", level, x.degree, x, level)

    def rotate(self, x: Handle, step: int) -> Handle:
        return self._like("rotate", x, step)

    def hoist(self, x: Handle) -> Handle:
        """Not a ciphertext: only `rotate_hoisted` reads it."""
        return self._like("hoist", x)

    def rotate_hoisted(self, x: Handle, hoisted: Handle, step: int) -> Handle:
        return self._like("rotate_hoisted", x, hoisted, step)

    def sum_rotations(self, x: Handle, stride: int, first: int, count: int) -> Handle:
        """The sum of x rotated by k * stride, for `count` values of k from `first`. One is 0."""
        return self._like("add_rotations", x, rotation_steps(stride, first, count))

    def conjugate(self, x: Handle) -> Handle:
        return self._like("conjugate", x)

    def bootstrap(self, x: Handle, shrink: int, grow: int) -> Handle:
        return self._call("bootstrap", refreshed_level(self.spec.parameters), 1, x, shrink, grow)
