"""Plays a tape. Every thread runs `play`, and they meet at the end of each phase."""

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.kernels import ntt, rows
from kestrelc.runtime.vector.kernels.compiling import kernel, subroutine
from kestrelc.runtime.vector.kernels.simd import atomic_increment, atomic_read

# About a quarter of a millisecond. A thread that has waited longer gives up its core.
_PATIENCE = 1_000_000


@subroutine
def _row(table: Array, column: int, j: int, scratch: Array) -> int:
    address: int = table[column + j]
    return scratch[-1 if address & 1 else j] - address if address < 0 else address


@subroutine
def _sums(step: Array, table: Array, j: int, record: int, scratch: Array, notes: Array) -> None:
    orders, adds = step[layout.HEADER_WORDS], step[layout.HEADER_WORDS + 1]
    at, end = layout.HEADER_WORDS + 2, 0
    while at < len(step):
        notes[end], notes[end + 1] = _row(table, step[at], j, scratch), step[at + 1]
        terms, at, end = step[at + 1], at + 2, end + 2
        for _ in range(terms):
            notes[end], notes[end + 2] = _row(table, step[at], j, scratch), step[at + 2]
            if step[at + 2] == layout.NUMBER:
                notes[end + 1] = table.ctypes.data + 8 * (step[at + 1] + j)
            else:
                notes[end + 1] = _row(table, step[at + 1], j, scratch)
            at, end = at + 3, end + 3
    first = notes.ctypes.data + 0
    rows.sums(first, first + 8 * end, step[layout.ROW_SIZE], record, orders, adds)


@subroutine
def _convert(
    step: Array, table: Array, first: int, stop: int, records: int, scratch: Array, notes: Array
) -> None:
    target, exact = step[layout.HEADER_WORDS], step[layout.HEADER_WORDS + 1]
    terms, end = step[layout.HEADER_WORDS + 2 :], 0
    for at in range(0, len(terms), 3):
        prime = terms[at + 1]
        notes[end], notes[end + 1] = (
            table[terms[at] + prime],
            records + 8 * layout.RECORD_WORDS * prime,
        )
        end += 2
    for j in range(first, stop):
        notes[end], notes[end + 1] = (
            _row(table, target, j, scratch),
            records + 8 * layout.RECORD_WORDS * j,
        )
        end += 2
        for at in range(2, len(terms), 3):
            notes[end] = table[terms[at] + j]
            end += 1
    rows.convert(
        notes.ctypes.data,
        len(terms) // 3,
        notes.ctypes.data + 8 * end,
        step[layout.ROW_SIZE],
        exact,
    )


@subroutine
def _step(step: Array, table: Array, j: int, primes: Array, scratch: Array, notes: Array) -> None:
    operation, size, words = (
        step[layout.OPERATION],
        step[layout.ROW_SIZE],
        step[layout.HEADER_WORDS :],
    )
    record, narrow = primes[j].ctypes.data + 0, primes[j, layout.PRIME] < 2.0**ntt.NARROW_BITS
    if operation == layout.SUMS:
        _sums(step, table, j, record, scratch, notes)
        return
    if operation == layout.LIFT:
        _convert(step, table, j, j + 1, primes.ctypes.data + 0, scratch, notes)
        return
    target, source = _row(table, words[0], j, scratch), _row(table, words[1], j, scratch)
    if operation == layout.FORWARD:
        soon, later = _row(table, words[2], j, scratch), _row(table, words[3], j, scratch)
        if narrow:
            ntt.forward_narrow(target, source, size, record, soon, later)
        else:
            ntt.forward_wide(target, source, size, record, soon, later)
    elif narrow:
        ntt.backward_narrow(target, source, size, record, table.ctypes.data + 8 * (words[2] + j))
    else:
        ntt.backward_wide(target, source, size, record, table.ctypes.data + 8 * (words[2] + j))


@subroutine
def _job(
    steps: Array, table: Array, job: Array, primes: Array, scratch: Array, notes: Array
) -> None:
    """A conversion serves all the job's primes at once. Between those, each prime has a turn."""
    start, first, stop = 0, job[layout.JOB_FIRST], job[layout.JOB_STOP]
    while start < len(steps):
        at = start
        for j in range(first, stop):
            at = start
            while at < len(steps) and steps[at + layout.OPERATION] != layout.CONVERT:
                step = steps[at : at + steps[at + layout.STEP_WORDS]]
                if step[layout.FIRST_PRIME] <= j < step[layout.STOP_PRIME]:
                    _step(step, table, j, primes, scratch, notes)
                at += len(step)
        if at == len(steps):
            return
        step = steps[at : at + steps[at + layout.STEP_WORDS]]
        low, high = max(first, step[layout.FIRST_PRIME]), min(stop, step[layout.STOP_PRIME])
        if low < high:
            _convert(step, table, low, high, primes.ctypes.data + 0, scratch, notes)
        start = at + len(step)


@kernel(
    "i8(i8[::1], i8[::1], f8[:, ::1], i8[:, ::1], i8[:, ::1], i8[:, :, ::1],"
    " i8, i8, i8, i8[::1], i8[::1])"
)
def play(
    steps: Array,
    table: Array,
    primes: Array,
    phases: Array,
    jobs: Array,
    queues: Array,
    thread: int,
    phase: int,
    until: int,
    scratch: Array,
    notes: Array,
) -> int:
    """Plays the phases from `phase` to `until`. Returns early, with the next, after a long wait.

    A thread empties its own queue first, since it has those primes in its cache, and then helps.
    `scratch` has the address of its scratch memory for each prime, and last that of the common
    part, less one. `notes` is for its own use.
    """
    threads = queues.shape[1] - 1
    while phase < until:
        finished = queues[phase, threads].ctypes.data
        own = steps[phases[phase, layout.PHASE_START] : phases[phase, layout.PHASE_STOP]]
        for turn in range(threads):
            queue = queues[phase, (thread + turn) % threads]
            while True:
                job = atomic_increment(queue.ctypes.data)
                if job >= queue[layout.QUEUE_STOP]:
                    break
                _job(own, table, jobs[job], primes, scratch, notes)
                atomic_increment(finished)
        waited = 0
        while atomic_read(finished) < phases[phase, layout.PHASE_JOBS]:
            waited += 1
            if waited > _PATIENCE:
                return phase
        phase += 1
    return phase
