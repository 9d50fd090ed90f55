"""The tables that Python writes and the kernels read, word by word.

A tape is a list of steps. Each applies to a range of primes, and names its operands by *column*:
for prime j, the operand is word `column + j` of the tape's table. That word is a number, or the
address of a row of residues. A negative address is an offset into the thread's scratch memory: the
part that all of a job's primes use in turn if it is odd, and otherwise the prime's own.
"""

# The record of a prime. The first three words are doubles, and the last two are addresses.
PRIME, INVERSE, SUM_OFFSET, SUM_TERMS, ROOTS, INVERSE_ROOTS = range(6)
RECORD_WORDS = 6

# The header of a step: what it does, to which primes, on rows of what length, and its own length.
OPERATION, FIRST_PRIME, STOP_PRIME, ROW_SIZE, STEP_WORDS = range(5)
HEADER_WORDS = 5

# The operations, each with the words that follow the header.
FORWARD = 0  # target, source, and two rows to fetch meanwhile
BACKWARD = 1  # target, source, a factor
CONVERT = 2  # target, whether it is exact, and for each row: its column, its prime, its weight
LIFT = 3  # the same for one row, which is not worth reading once for several primes
# The address of an automorphism or 0; whether its results are added to their targets; and for each
# sum: target, the number of terms, and the terms.
SUMS = 4

# A term is a column of rows, a column of weights, and how many bits of a position to drop to find
# its weight in a row. That is NUMBER if the column holds the weight itself.
NUMBER = 63

# A phase is the steps between two meetings of the threads. A job is a few primes' share of it.
PHASE_START, PHASE_STOP, PHASE_JOBS = range(3)
JOB_FIRST, JOB_STOP, MOST_JOB_PRIMES = 0, 1, 16
# Each thread has a queue of jobs in each phase, on a cache line of its own. After the last queue
# comes a count of the jobs that are finished.
QUEUE_NEXT, QUEUE_STOP, QUEUE_WORDS = 0, 1, 8

# How far past the end of an automorphism's moves a kernel reads.
MOVES_AHEAD = 16
# The shortest row that can be transformed.
SHORTEST_ROW = 64
