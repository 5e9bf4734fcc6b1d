"""The one table that knows about CPUs, and the block sizes that follow from it."""

from typing import Any, NamedTuple

import numba
from llvmlite import binding

config: Any = numba.config  # it gains its attributes at import, from the environment
TRIPLE = binding.get_process_triple()
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
IS_X86 = TRIPLE.startswith("x86_64")
PAUSE: tuple[Any, ...] = (  # the spin-wait hint: an LLVM intrinsic and its arguments
    ("llvm.aarch64.isb", 15) if IS_ARM else ("llvm.x86.sse2.pause" if IS_X86 else "llvm.donothing",)
)


class Machine(NamedTuple):
    name: str
    vector_bytes: int
    tile_vectors: int  # the tile's sums and one step's operands must fit the register file
    block: int  # rows of a packed block that stay in the L2 cache
    cheap_masks: bool


# The levels of the x86-64 psABI that the engine is compiled for, and the features that they need.
_V3 = {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
LEVELS = {
    "x86-64-v4": _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"},
    "x86-64-v3": _V3,
}


def _target() -> tuple[str, str]:
    """LLVM's CPU name and features: a level, so that code suits other models, or the user's own."""
    name, features = config.CPU_NAME, config.CPU_FEATURES
    if name is None and features is None:
        host = {feature for feature, has in binding.get_host_cpu_features().items() if has}
        levels = (level for level, needs in LEVELS.items() if config.ENABLE_AVX and needs <= host)
        name = next(levels, "x86-64" if IS_X86 else "generic")
    elif name not in LEVELS:
        if features is None:
            features = binding.get_host_cpu_features().flatten()
        return name or binding.get_host_cpu_name(), features
    # Loops that LLVM vectorises may as well be as wide as the engine's own.
    return name, "-prefer-256-bit" if name == "x86-64-v4" else ""


def _machine(name: str, features: str) -> Machine:
    has = LEVELS.get(name) or {flag[1:] for flag in features.split(",") if flag.startswith("+")}
    if IS_ARM:
        return Machine("NEON", 32, 3, 192, False)  # a vector is a pair of registers
    if "avx512f" in has:
        return Machine("AVX-512", 64, 3, 240, True)
    if "avx2" in has:
        return Machine("AVX2", 32, 3, 96, False)
    return Machine("generic", 32, 1, 96, False)


TARGET = _target()
MACHINE = _machine(*TARGET)

# Vectors.
VECTOR_BYTES = MACHINE.vector_bytes
LINE_BYTES = 64  # of a cache line
MAX_LANES = VECTOR_BYTES // 4  # in a vector of float32
SQUARE = MAX_LANES * MAX_LANES  # values that are transposed in registers
DOUBLES = VECTOR_BYTES // 8  # in a vector of float64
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
