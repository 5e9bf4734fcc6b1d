"""The machine's float64 limit: the rate of the bare micro-kernel on all threads."""

import time

import numpy as np

from fastridge._engine.blas import microkernel, pack
from fastridge._engine.runtime import pool, simd
from fastridge._engine.runtime.cpu import BLOCK_STEP, TILE_SIZE
from fastridge._engine.runtime.scheduler import tasks
from fastridge._engine.runtime.signatures import F64Vector

DEPTH = 128
TILES_PER_TASK = 1000


@pool.Job
def _spin(team: object, work: F64Vector, depth: int, count: int):
    P = pack.panels(simd.pointer_to(work), BLOCK_STEP, depth)
    tile = simd.stack(work, TILE_SIZE)
    ahead = microkernel.nothing_ahead(P.data)
    for _task in tasks(team, count):
        for _ in range(TILES_PER_TASK):
            microkernel.tile_products(P.data, P.data, P.step, depth, BLOCK_STEP, tile, ahead)


def gflops():
    count = 100 * pool.count()
    work = np.zeros(pack.scratch_size(BLOCK_STEP, DEPTH))
    flops = 2.0 * count * TILES_PER_TASK * DEPTH * (TILE_SIZE // 2)  # TILE_SIZE counts float32
    times = []
    for _ in range(6):  # the first compiles
        start = time.perf_counter()
        pool.run(_spin, flops, work, DEPTH, count)
        times.append(time.perf_counter() - start)
    return flops / min(times) / 1e9
