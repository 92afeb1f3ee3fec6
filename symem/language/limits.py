"""The limits on a spec, set far above real use. docs/language.md lists them."""

MAX_CHARACTERS = 200_000
MAX_TOKENS = 20_000
MAX_DEPTH = 100  # of the syntax tree: blocks, brackets and chains of operators
MAX_NUMBER_LENGTH = 100  # characters
MAX_EXPONENT = 300  # a number other than 0 lies between 1e-300 and 1e300
MAX_SIZE = 10**9
MAX_AXES = 8
# The checks run a spec with its named sizes small, so only numeric sizes and deep loops reach these.
MAX_UNROLLED = 100_000  # turns of all loops and sums
MAX_CELLS = 2_000_000  # elements of all variables
