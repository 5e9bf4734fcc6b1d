"""The one table that knows about CPUs, and the block sizes that follow from it."""

from typing import Any, NamedTuple

import numba
from llvmlite import binding

config: Any = numba.config  # it gains its attributes at import, from the environment
TRIPLE = binding.get_process_triple()
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
PAUSE: tuple[Any, ...] = (  # the spin-wait hint: an LLVM intrinsic and its arguments
    ("llvm.aarch64.isb", 15)
    if IS_ARM
    else ("llvm.x86.sse2.pause" if TRIPLE.startswith("x86_64") else "llvm.donothing",)
)


class Machine(NamedTuple):
    name: str
    vector_bytes: int
    tile_vectors: int  # the tile's sums and one step's operands must fit the register file
    block: int  # rows of a packed block that stay in the L2 cache
    cheap_masks: bool


def _identify() -> tuple[str, Machine]:
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    identity = f"{config.CPU_NAME or binding.get_host_cpu_name()} {features} {config.ENABLE_AVX}"
    if IS_ARM:
        return identity, Machine("NEON", 32, 3, 192, False)  # a vector is a pair of registers
    if "+avx512f" in features and config.ENABLE_AVX:
        return identity, Machine("AVX-512", 64, 3, 240, True)
    if "+avx2" in features and config.ENABLE_AVX:
        return identity, Machine("AVX2", 32, 3, 96, False)
    return identity, Machine("generic", 32, 1, 96, False)


IDENTITY, MACHINE = _identify()

# Vectors.
VECTOR_BYTES = MACHINE.vector_bytes
LINE_BYTES = 64  # of a cache line
MAX_LANES = VECTOR_BYTES // 4  # in a vector of float32
SQUARE = MAX_LANES * MAX_LANES  # values that are transposed in registers
WIDE = 4  # vectors in a wide vector: independent chains that hide a long formula's latency
LANES = WIDE * VECTOR_BYTES // 8  # in a wide vector of float64

# The register tile: Goto's m_r rows by n_r columns.
TILE_ROWS = VECTOR_BYTES // 8  # divides the lanes of either dtype, so a tile reads one panel of A
TILE_VECTORS = MACHINE.tile_vectors
TILE_SIZE = TILE_ROWS * TILE_VECTORS * MAX_LANES

# Cache blocks of a matrix product.
BLOCK = MACHINE.block  # rows of a packed block: Goto's m_c
BLOCK_STEP = TILE_VECTORS * MAX_LANES  # rows that make whole tiles, in either dtype
DEPTH = 256  # terms summed in registers between two visits to the output: Goto's k_c
TALL = 4 * BLOCK  # rows, already packed, that share one fetch of each block
PACK_STREAMS = 32  # columns that a packer reads side by side
COPY_ROWS = 32  # in a task that only moves values

# Passes that are bound by memory.
STREAMS = 8  # columns read side by side; more would defeat the hardware prefetcher
PREFETCH_VALUES = 2048  # how far ahead: masked loads do not train the hardware prefetcher
CACHED_VALUES = 1 << 19  # a matrix this small is likely to be in cache, and is not prefetched
L1_VALUES = 2048  # results that stay in L1 while a task adds to them
