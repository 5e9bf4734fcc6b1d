"""Growth with size, streaming and Dask."""

import time
from dataclasses import replace

import fastridge as fr
from bench.cases import ridge
from bench.timing import Timed, entry

BATCH = 100_000


def grown(small, large, growth):
    """The large case, against the small one's time multiplied as the method's cost says."""
    ours = entry(small.ours)

    def extrapolated():
        start = time.perf_counter()
        answer = ours.run()
        return Timed(growth * (time.perf_counter() - start), answer)

    peer = replace(ours, run=extrapolated, error=small.error)
    return replace(large, peers={f"{growth} × our smaller fit": peer})


def streamed(X, y, passes=1):
    """The same rows again and again, so that reading costs nothing."""

    def ours():
        moments = fr.Moments()
        for start in passes * list(range(0, len(X), BATCH)):
            moments.update(X[start : start + BATCH], y[start : start + BATCH])
        return moments.solve(l2=passes * ridge.L2).coef

    return _repeated(X, y, passes, ours)


def on_dask(X, y, passes):
    import dask.array as da

    blocks = [
        da.concatenate(passes * [da.from_array(A, (BATCH, *A.shape[1:]), name=False)])
        for A in (X, y)
    ]
    return _repeated(X, y, passes, lambda: fr.solve(*blocks, l2=passes * ridge.L2).coef)


def _repeated(X, y, passes, ours):
    once = ridge.fit(X, y)
    case = replace(once, ours=ours, flops=passes * once.flops)
    return grown(once, case, passes) if passes > 1 else case
