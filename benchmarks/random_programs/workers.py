"""A pool of processes that outlives any one task's hang or hard crash, as executors do not."""

import faulthandler
import gc
import multiprocessing
import time
from collections import deque
from dataclasses import dataclass
from multiprocessing.connection import wait


@dataclass(frozen=True)
class Lost:
    """In place of a result. The status is the process's, or None if it ran out of time."""

    status: int | None


def _serve(function, pipe):
    faulthandler.enable()
    while True:
        try:
            item = pipe.recv()
        except EOFError:
            return
        pipe.send(function(item))
        # Keys take gigabytes, and may be held in a cycle.
        gc.collect()


class _Worker:
    def __init__(self, function):
        # OpenFHE does not survive a fork.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(function, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def give(self, item, seconds):
        self.item, self.deadline = item, time.monotonic() + seconds
        self.pipe.send(item)

    def result(self):
        if not self.pipe.poll():
            return Lost(None)
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Lost(self.process.exitcode)

    def stop(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


def results(function, items, processes, seconds):
    """Yields each item with its result, as they finish."""
    waiting, busy, idle = deque(items), [], []
    try:
        while waiting or busy:
            while waiting and len(busy) < processes:
                busy.append(idle.pop() if idle else _Worker(function))
                busy[-1].give(waiting.popleft(), seconds)
            first = min(busy, key=lambda worker: worker.deadline)
            ready = wait([x.pipe for x in busy], max(0, first.deadline - time.monotonic()))
            worker = next((x for x in busy if x.pipe in ready), first)
            result = worker.result()
            busy.remove(worker)
            if isinstance(result, Lost):
                worker.stop()
            else:
                idle.append(worker)
            yield worker.item, result
    finally:
        for worker in (*busy, *idle):
            worker.stop()
