"""Plays a linked tape on all the cores."""

import threading
import time
from collections.abc import Callable, Mapping

import numba
import numpy as np

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.kernels.player import play
from kestrelc.runtime.vector.linking import Linked, Phase
from kestrelc.runtime.vector.ring import addresses, zero_rows
from kestrelc.runtime.vector.tape import Poly, Tape

# Threads come back to Python this often, to hear of Ctrl-C.
_PHASES_AT_A_TIME = 16
_NAP_SECONDS = 2e-5


def _shares(phase: Phase, threads: int) -> list[list[tuple[int, int]]]:
    """Each thread's jobs. They shrink towards the end of its queue, where others may take them."""
    busy, shares = np.flatnonzero(phase.work), [list[tuple[int, int]]() for _ in range(threads)]
    work = phase.work[busy]
    owners = ((work.cumsum() - work / 2) * threads // max(work.sum(), 1)).astype(int)
    # Large jobs read memory less often for their conversions, and small ones balance better.
    at_once = min(0.8, 8 * phase.converting)
    for thread, jobs in enumerate(shares):
        own = busy[owners == thread].tolist()
        while own:
            most = max(1, min(layout.MOST_JOB_PRIMES, round(at_once * len(own))))
            taken = [j for j in own[:most] if j < own[0] + most]
            jobs.append((taken[0], taken[-1] + 1))
            del own[: len(taken)]
        jobs.sort(key=lambda job: -phase.work[job[0] : job[1]].sum())
    return shares


class _Desk:
    """One thread's memory."""

    def __init__(self, linked: Linked) -> None:
        self._own = zero_rows(
            min(layout.MOST_JOB_PRIMES, len(linked.ring.primes)), linked.own_scratch.bytes // 8
        )
        self._common = zero_rows(1, linked.common_scratch.bytes // 8)
        # The primes of a job are consecutive, so each has a row to itself.
        own = np.resize(addresses(self._own), len(linked.ring.primes))
        self.scratch = np.append(own, self._common.ctypes.data - 1)
        self.notes = np.zeros(layout.MOST_JOB_PRIMES * linked.longest_step, np.int64)


class Playback:
    """Holds the working memory, so it serves one caller at a time."""

    def __init__(self, tape: Tape, threads: int | None = None) -> None:
        linked = self._linked = Linked(tape)
        self._steps, self._table = np.array(linked.steps), np.array(linked.table)
        self._arena = zero_rows(1, linked.arena.bytes // 8)
        self._table[np.array(linked.in_arena, np.int64)] += self._arena.ctypes.data
        threads = min(threads or numba.config.NUMBA_NUM_THREADS, len(tape.ring.primes))
        self._desks = [_Desk(linked) for _ in range(threads)]
        self._phases = np.zeros((len(linked.phases), 3), np.int64)
        self._queues = np.zeros((len(linked.phases), threads + 1, layout.QUEUE_WORDS), np.int64)
        jobs: list[tuple[int, int]] = []
        for phase, words, queues in zip(linked.phases, self._phases, self._queues, strict=True):
            for own, queue in zip(_shares(phase, threads), queues, strict=False):
                queue[[layout.QUEUE_NEXT, layout.QUEUE_STOP]] = len(jobs), len(jobs) + len(own)
                jobs += own
            words[:] = phase.start, phase.stop, len(jobs) - queues[0, layout.QUEUE_NEXT]
        self._jobs = np.array(jobs, np.int64).reshape(-1, 2)

    def run(self, given: Mapping[Poly, Array]) -> None:
        """`given` has the rows of every polynomial that is given, whether it is read or written."""
        for x, start in self._linked.given.items():
            rows = given[x]
            if rows.shape != (len(x.rows), x.size) or rows.dtype != float or rows.strides[1] != 8:
                raise ValueError(f"rows of the shape {rows.shape} do not suit the program")
            self._table[start : start + len(rows)] = addresses(rows)
        records, queues, end = self._linked.ring.records, self._queues.copy(), len(self._phases)
        tables, abandoned = (
            (self._steps, self._table, records, self._phases, self._jobs, queues),
            threading.Event(),
        )

        def work(thread: int, marks: list[tuple[int, Callable[[], None]]], kept: object) -> None:
            phase, desk = 0, self._desks[thread]
            while phase < end and not abandoned.is_set():
                until = min(end, phase + _PHASES_AT_A_TIME)
                phase = play(*tables, thread, phase, until, desk.scratch, desk.notes)
                if phase < until:
                    time.sleep(_NAP_SECONDS)
                while marks and marks[-1][0] <= phase:
                    marks.pop()[1]()

        # Each keeps `given` alive, should a second Ctrl-C cut the join short.
        helpers = [
            threading.Thread(target=work, args=(i, [], given)) for i in range(1, len(self._desks))
        ]
        for helper in helpers:
            helper.start()
        try:
            work(0, self._linked.marks[::-1], given)
        finally:
            abandoned.set()
            for helper in helpers:
                helper.join()
