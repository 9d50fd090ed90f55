"""Plays a linked tape on all the cores."""

import threading
import time
from collections.abc import Mapping

import numba
import numpy as np

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.kernels.player import play
from kestrelc.runtime.vector.linking import Linked
from kestrelc.runtime.vector.ring import addresses, zero_rows
from kestrelc.runtime.vector.tape import Poly, Tape

# The calling thread comes back to Python this often, to hear of Ctrl-C.
_JOBS_AT_A_TIME = 256
_NAP_SECONDS = 2e-5


class Playback:
    """Holds the working memory, so it serves one caller at a time."""

    def __init__(self, tape: Tape, threads: int | None = None) -> None:
        linked = self._linked = Linked(tape)
        self._steps, self._table = np.array(linked.steps), np.array(linked.table)
        self._jobs = np.array(linked.jobs, np.int64).reshape(-1, 4)
        self._arena = zero_rows(1, linked.arena.bytes // 8)
        self._table[np.array(linked.in_arena, np.int64)] += self._arena.ctypes.data
        count = min(threads or numba.config.NUMBA_NUM_THREADS, len(tape.ring.primes))
        self._desks = [
            (zero_rows(1, linked.scratch.bytes // 8), np.zeros(linked.longest_step, np.int64))
            for _ in range(count)
        ]
        pauses = range(_JOBS_AT_A_TIME, len(self._jobs), _JOBS_AT_A_TIME)
        stops = [*linked.marks, *((job, None) for job in pauses), (len(self._jobs), None)]
        self._stops = sorted(stops, key=lambda stop: stop[0])

    def run(self, given: Mapping[Poly, Array]) -> None:
        """`given` has the rows of every polynomial that is given, whether it is read or written."""
        for x, start in self._linked.given.items():
            rows = given[x]
            if (rows.shape, rows.dtype, rows.strides[1]) != ((len(x.rows), x.size), float, 8):
                raise ValueError(f"rows of the shape {rows.shape} do not suit the program")
            self._table[start : start + len(rows)] = addresses(rows)
        counters, end = np.zeros(layout.COUNTER_WORDS, np.int64), len(self._jobs)
        abandoned = threading.Event()

        def work(desk: tuple[Array, Array], until: int) -> None:
            tables = self._steps, self._table, self._jobs, self._linked.ring.records
            while not play(*tables, counters.ctypes.data, until, desk[0].ctypes.data, desk[1]):
                time.sleep(_NAP_SECONDS)

        def assist(desk: tuple[Array, Array]) -> None:
            # Naming `given` keeps its rows alive, should a second Ctrl-C cut the join short.
            while given is not None and counters[layout.CLAIMED] < end and not abandoned.is_set():
                work(desk, min(end, int(counters[layout.CLAIMED]) + 4 * _JOBS_AT_A_TIME))

        helpers = [threading.Thread(target=assist, args=[desk]) for desk in self._desks[1:]]
        for helper in helpers:
            helper.start()
        try:
            for job, mark in self._stops:
                work(self._desks[0], job)
                if mark:
                    mark()
        finally:
            abandoned.set()
            for helper in helpers:
                helper.join()
