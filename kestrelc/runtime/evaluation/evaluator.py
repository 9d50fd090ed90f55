"""Runs a program's calls one by one, on an engine that offers each as an operation."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from kestrelc.errors import KestrelError
from kestrelc.ir.placement import Vector
from kestrelc.ir.spec import ClientSpec
from kestrelc.runtime.engines.openfhe_engine import OpenFHE
from kestrelc.runtime.engines.protocol import Ciphertext, Plaintext, SteppedEngine
from kestrelc.runtime.evaluation.calls import Calls, Cleartext, Handle
from kestrelc.runtime.evaluation.dataflow import Dataflow, Task
from kestrelc.runtime.parties.client import Request

# A key switch is split over the cores even if a few small operations run beside it.
WEIGHTS = {
    **dict.fromkeys(("hoist", "rotate_hoisted"), 4),
    **dict.fromkeys(("relinearize", "rotate", "conjugate"), 8),
    **dict.fromkeys(("add_rotations", "bootstrap"), 12),
}


class Evaluator(Calls):
    """Runs `program` on one request after another.

    Constants are encoded once, up to `cache_bytes` of them, and the rest when they are needed.
    """

    def __init__(
        self,
        spec: ClientSpec,
        engine: SteppedEngine,
        program: Callable[[Calls], None],
        vectors: Sequence[Vector],
        cache_bytes: int,
    ) -> None:
        self.spec, self.engine, self._program, self._vectors = spec, engine, program, vectors
        self._cache: dict[tuple[Cleartext, int], Task] = {}
        self._room = cache_bytes
        self._reply: dict[int, Task] = {}
        # With no request, the program only shows which constants it needs, and at which levels.
        self._request: Request | None = None
        self._run()

    def when_reached(self, callback: Callable[[], None]) -> None:
        if self._request is not None:
            callback()

    def evaluate(self, request: Request) -> list[Any]:
        """The reply's ciphertexts."""
        self._request = request
        try:
            self._run()
            return [self._reply[index].value for index in range(len(self.spec.reply_levels))]
        finally:
            self._request, self._reply = None, {}

    def _run(self) -> None:
        turn = self.engine.turn() if isinstance(self.engine, OpenFHE) else nullcontext()
        with turn, Dataflow(self.engine.workers, self.engine.share_cores) as self._flow:
            self._program(self)

    def _call(self, op: str, level: int, degree: int, *operands: Any) -> Handle:
        tasks = [self._operand(op, x, level) for x in operands]
        if self._request is None:
            return Handle(Task(), level, degree)

        def work(*values: Any) -> Any:
            result = getattr(self.engine, op)(*values)
            return result if op == "hoist" else self._checked(op, result, level, degree)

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

    def _operand(self, op: str, x: Any, level: int) -> Task:
        if not isinstance(x, Cleartext):
            return x.value if isinstance(x, Handle) else Task(value=x)
        # Only a multiplier: OpenFHE's releases disagree on how to scale a number that is added.
        if x.is_number and op == "mul_plain":
            return Task(value=self.engine.encode(x.factor, level, 1))
        size, encode = (
            8 * self.spec.parameters.ring_dim * (level + 2),
            partial(self._encode, x, level),
        )
        if (x, level) not in self._cache and x.public is None and size <= self._room:
            self._cache[x, level] = self._flow.issue(encode)
            self._room -= size
        return self._cache.get((x, level)) or (
            self._flow.issue(encode) if self._request else Task()
        )

    def _encode(self, x: Cleartext, level: int) -> Plaintext:
        slots = x.slots(self._vectors, self._request.public_vectors if self._request else ())
        return self.engine.encode(slots, level, x.degree)

    def load(self, index: int) -> Handle:
        level = self.spec.uploads[index].level
        x = self._request and self._checked("load", self._request.ciphertexts[index], level, 1)
        return Handle(Task(value=x), level, 1)

    def store(self, x: Handle, index: int) -> None:
        self._reply[index] = x.value
