"""Bounds that keep any source within seconds and under 4 GB. docs/language.md lists them."""

SOURCE_CHARACTERS = 1_000_000
TOKENS = 40_000
NAME_LENGTH = 100
LITERAL_LENGTH = 4_096
PARAMETERS = 64
# Of brackets, and of expressions through every loop and inlined call. Each level takes up to six
# of Python's 1,000 frames.
NESTING = 100
# Subexpressions, statements and turns of loops, counted each time that they are reached.
STEPS = 20_000

AXIS_SIZE = 2**20
AXES_PER_VALUE = 16
ELEMENTS_PER_VALUE = 2**32

# The graph holds every constant, intermediate ones included, until the source is lowered.
CONSTANT_BYTES = 3 * 2**29
# In additions of one element.
CONSTANT_WORK = 2**28
