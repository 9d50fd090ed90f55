"""Runs independent operations on separate threads, in nearly the order that they were issued.

OpenMP splits one operation over the cores poorly at low levels, and encoding not at all. So each
core takes an operation of its own, and OpenMP gets the cores that would otherwise be idle.
"""

import heapq
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

# How far ahead to look for work. Results that are made early take memory.
WINDOW = 48


@dataclass(eq=False)
class Task:
    """`work` takes the values of `operands`. It is None once `value` is ready."""

    work: Callable[..., Any] | None = None
    operands: Sequence["Task"] = ()
    value: Any = None
    order: int = 0
    # How long it takes, roughly and relative to others.
    weight: int = 1
    waiting_for: int = 0
    after: set["Task"] = field(default_factory=set)
    # The unfinished tasks that come after this one.
    followers: set["Task"] = field(default_factory=set)

    def __lt__(self, other: "Task") -> bool:
        return self.order < other.order


class Dataflow:
    """A context in which tasks are issued. The issuing thread works too, whenever it is ahead."""

    def __init__(self, workers: int, share_cores: Callable[[int], None]) -> None:
        self._share_cores = share_cores
        self._changed = threading.Condition()
        self._ready: list[Task] = []
        self._issued = self._unfinished = 0
        # The weight of all that is ready or running.
        self._load = 0
        self._error: BaseException | None = None
        self._closed = False
        self._window = WINDOW if workers > 1 else 0
        self._helpers = [
            threading.Thread(target=self._work, args=[lambda: self._closed])
            for _ in range(workers - 1)
        ]

    def __enter__(self) -> "Dataflow":
        for helper in self._helpers:
            helper.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                self._catch_up(0)
        finally:
            with self._changed:
                self._closed = True
                self._changed.notify_all()
            for helper in self._helpers:
                helper.join()
            self._share_cores(1)

    def issue(
        self, work: Callable[..., Any], *operands: Task, consumes: bool = False, weight: int = 1
    ) -> Task:
        """A task that `consumes` its first operand waits for that operand's other readers."""
        task = Task(work, operands, order=self._issued, weight=weight)
        with self._changed:
            task.after = {*operands, *(operands[0].followers if consumes else ())}
            for earlier in task.after:
                task.waiting_for += earlier.work is not None
                earlier.followers.add(task)
            self._issued += 1
            self._unfinished += 1
            if not task.waiting_for:
                self._make_ready(task)
                self._changed.notify()
        self._catch_up(self._window)
        return task

    def _make_ready(self, task: Task) -> None:
        heapq.heappush(self._ready, task)
        self._load += task.weight

    def _catch_up(self, unfinished: int) -> None:
        self._work(lambda: self._unfinished <= unfinished)
        if self._error:
            raise self._error

    def _work(self, enough: Callable[[], bool]) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: enough() or self._ready or self._error)
                if enough() or self._error:
                    return
                task = heapq.heappop(self._ready)
                rivals = round(self._load / task.weight)
            try:
                self._share_cores(rivals)
                assert task.work is not None
                task.value = task.work(*(operand.value for operand in task.operands))
            except BaseException as error:
                self._error = error
            self._finish(task)

    def _finish(self, task: Task) -> None:
        with self._changed:
            for earlier in task.after:
                earlier.followers.remove(task)
            task.work, task.operands, task.after = None, (), set()
            self._load -= task.weight
            self._unfinished -= 1
            for follower in task.followers:
                follower.waiting_for -= 1
                if not follower.waiting_for:
                    self._make_ready(follower)
            self._changed.notify_all()
