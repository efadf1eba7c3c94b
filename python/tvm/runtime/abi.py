"""The memory layouts that Python and generated code agree on, counted in 64-bit words.

Saved packages contain code that relies on these. So words are only ever added, and each addition
needs a new `VERSION`.
"""

import zlib
from enum import IntEnum

VERSION = 3
PAUSED = 2  # An entry's status when it gives its caller a turn. With no frame, it goes on.
SIZE_CLASSES = 48
ALIGNMENT = 64
HUGE_PAGE = 2 << 20
MAX_RANK = 64
ERROR_SIZES = 64  # How many sizes an error message can quote.


class Context(IntEnum):
    """The state of one model instance. Every generated function takes it first."""

    POOL = 0
    THREADS = 1  # For this run: the pool's size, or 1 if another run holds the pool.
    CONSTANTS = 2
    PROFILE = 3  # If set, word n + 1 there adds up the nanoseconds that step n takes.
    ARENA = 4  # A `Slot` for intermediate tensors.
    SCRATCH = 6  # A `Slot` for memory that lives only as long as a kernel.
    ERROR = 8  # The first error, as the C string "expected\ngot".
    ERROR_STEP = 9
    ERROR_SIZES = 10  # What the first error quotes; then as many words where later ones write.
    RANDOM = ERROR_SIZES + 128  # Counts random keys in its low half; the high half is random.
    CLOCK = RANDOM + 1  # When the last step ended, while profiling.
    FRAME = RANDOM + 2
    RESUME = RANDOM + 3  # The code that a paused run goes on with.
    STACK = RANDOM + 4  # A `Slot` for arguments, results and the registers of waiting callers.
    TOP = RANDOM + 6  # The words of it in use.
    BLOCKS = RANDOM + 7  # The newest block of the heap. `Object.OLDER` leads to all the others.
    HEAP_BYTES = RANDOM + 8
    LIVE = RANDOM + 9  # How many blocks are in use.
    FREE = RANDOM + 10  # For each size class, a list of the blocks that are not.


class Cuda(IntEnum):
    """More words of the context, for a GPU. Its blocks have size classes of their own."""

    STREAM = Context.FREE + 2 * SIZE_CLASSES
    POOL = STREAM + 1
    KERNELS = STREAM + 2  # A hash table of pairs: a kernel's key, and its handle.
    KERNEL_SLOTS = STREAM + 3
    STATUS = STREAM + 4  # What the driver returned, if that is the run's error.
    EFFECTS = STREAM + 5  # Counts what a graph could not replay.
    FAILURE = STREAM + 6  # Host memory, where a kernel writes the words from `Context.ERROR` on.
    LATCH = STREAM + 7  # GPU memory: whether a kernel has done so, and then that address.
    EVENT = STREAM + 8  # Recorded after the kernels that check values.
    CHECKS = STREAM + 9  # How many of those this run has launched.
    LAST_CHECK = STREAM + 10  # While a graph is captured, how many it will.
    CALLS = STREAM + 16  # The addresses of `DRIVER_CALLS`.


DRIVER_CALLS = (
    *("cuLaunchKernelEx", "cuMemAllocFromPoolAsync", "cuMemFreeAsync", "cuMemcpyDtoDAsync_v2"),
    *("cuMemcpyDtoH_v2", "cuMemcpyHtoD_v2", "cuEventRecordWithFlags", "cuStreamSynchronize"),
)
CONTEXT_WORDS = Cuda.CALLS + len(DRIVER_CALLS)


class Slot(IntEnum):
    """A block of memory. A frame is one slot for each input and output, with its shape."""

    DATA = 0
    CAPACITY = 1
    SHAPE = 2


class Object(IntEnum):
    """A value on the heap: a tuple, a reference, a value of a data type, a closure or a tensor.

    A tensor has its elements in its own block, or else at most one field: the tensor that has them.
    """

    OLDER = 0
    SIZE_CLASS = 1  # The block has 2 ** (SIZE_CLASS % SIZE_CLASSES) bytes.
    USERS = 2  # When there are none, this word links the block into a list.
    TAG = 3  # A constructor's position; 0 for a tuple or a reference; negative for the rest.
    FIELDS = 4
    DATA = 5  # A tensor's elements, or a closure's code.
    FIRST_FIELD = 6
    SHAPE = 7


CLOSURE_TAG = -1
NEVER_FREED = 1 << 62  # The users of an object that the caller owns.


def tensor_tag(dtype: str, rank: int) -> int:
    return -(zlib.crc32(dtype.encode()) << 16 | rank)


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
