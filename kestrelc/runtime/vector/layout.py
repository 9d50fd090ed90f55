"""The tables that Python writes and the kernels read, word by word.

A tape is a list of steps. Each applies to a range of primes, and names its operands by *column*:
for prime j, the operand is word `column + j` of the tape's table. That word is a number, or the
address of a row of residues. A negative address is an offset into the thread's own scratch memory.
"""

# The record of a prime. The first three words are doubles, and the last two are addresses.
PRIME, INVERSE, SUM_OFFSET, SUM_TERMS, ROOTS, INVERSE_ROOTS = range(6)
RECORD_WORDS = 6

# The header of a step: what it does, to which primes, on rows of what length, and its own length.
OPERATION, FIRST_PRIME, STOP_PRIME, ROW_SIZE, STEP_WORDS = range(5)
HEADER_WORDS = 5

# The operations, each with the words that follow the header.
FORWARD = 0  # target, source
BACKWARD = 1  # target, source, a factor
PERMUTE = 2  # target, source, the address of the indices
OVERFLOW = 3  # target, then the column and the prime of each row
SUMS = 4  # the number of operands, the operands, and for each sum: target, number of terms, terms

# An operand of sums is a column of rows, and the prime of the one row to read, or OWN_ROW.
# A term is an operand's number; a column of weights; and how many bits of a position to drop to
# find its weight in a row, or NUMBER if the column holds the weight itself.
OWN_ROW, NUMBER = -1, 63

# A job is one prime's share of a phase: the steps between two points where the threads meet.
JOB_PRIME, JOB_START, JOB_STOP, JOB_AFTER = range(4)
# Two counters of jobs, on separate cache lines.
CLAIMED, FINISHED, COUNTER_WORDS = 0, 16, 32

# The shortest row that can be transformed.
SHORTEST_ROW = 64
