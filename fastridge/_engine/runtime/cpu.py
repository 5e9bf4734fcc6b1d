"""The one table that knows about CPUs, and the block sizes that follow from it."""

from typing import Any, NamedTuple

import numba
from llvmlite import binding

config: Any = numba.config  # it gains its attributes at import, from the environment
TRIPLE = binding.get_process_triple()
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
PAUSE: tuple[Any, ...] = (  # what a thread does between two looks at a word that it waits for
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

VECTOR_BYTES = MACHINE.vector_bytes
TILE_ROWS = VECTOR_BYTES // 8  # divides the lanes of either dtype, so a tile reads one panel of A
TILE_VECTORS = MACHINE.tile_vectors
MAX_LANES = VECTOR_BYTES // 4
WIDE = 4  # vectors in a wide vector: independent chains that hide a long formula's latency
LANES = WIDE * VECTOR_BYTES // 8  # of a wide vector of float64
TILE_SIZE = TILE_ROWS * TILE_VECTORS * MAX_LANES
BLOCK_STEP = TILE_VECTORS * MAX_LANES  # blocks of whole tiles, in either dtype
BLOCK = MACHINE.block
TALL = 4 * BLOCK  # rows, already packed, that share one fetch of each block
DEPTH = 256  # terms summed in registers between two visits to the output
LINE_BYTES = 64
