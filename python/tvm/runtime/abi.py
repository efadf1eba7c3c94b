"""The memory layouts that Python and generated code agree on, counted in 64-bit words.

Saved packages contain code that relies on these, so any change needs a new `VERSION`.
"""

from enum import IntEnum

VERSION = 1
ALIGNMENT = 64
HUGE_PAGE = 2 << 20
ERROR_SIZES = 64  # How many sizes an error message can quote.


class Context(IntEnum):
    """The state of one model instance. Every generated function takes it first."""

    POOL = 0
    THREADS = 1  # For this run: the pool's size, or 1 if another run holds the pool.
    CONSTANTS = 2
    PROFILE = 3  # If set, gets the time in nanoseconds at the start and after each step.
    ARENA = 4  # A `Slot` for intermediate tensors.
    SCRATCH = 6  # A `Slot` for memory that lives only as long as a kernel.
    ERROR = 8  # The first error, as the C string "expected\ngot".
    ERROR_STEP = 9
    ERROR_SIZES = 10  # What the first error quotes; then as many words where later ones write.
    RANDOM = ERROR_SIZES + 128  # Counts the random numbers drawn so far, from a random start.


CONTEXT_WORDS = Context.RANDOM + 1


class Slot(IntEnum):
    """A block of memory. A frame is one slot for each input and output, with its shape."""

    DATA = 0
    CAPACITY = 1
    SHAPE = 2


LINE = ALIGNMENT // 8


class Pool(IntEnum):
    """The thread pool. Words that different threads write are on different cache lines."""

    SIZE = 0
    STARTED = 1
    NEXT_WORKER = 2
    BUSY = LINE
    JOB = 2 * LINE  # Counts up, and is odd while workers may join the job below.
    FUNCTION = JOB + 1
    CLOSURE = JOB + 2
    CHUNK = JOB + 3
    ACTIVE = 3 * LINE
    SLEEPERS = 4 * LINE
    SEMAPHORE = 5 * LINE
    RANGES = 6 * LINE  # One line for each thread: its next iteration, then its end.
