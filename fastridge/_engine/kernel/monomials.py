"""The explicit basis of a polynomial kernel."""

from typing import Any

import numpy as np

from ..blas.level1 import fill
from ..runtime import pool
from ..runtime import signatures as sig
from ..runtime.jit import device
from ..runtime.pool import Job
from ..runtime.scheduler import Team, tasks
from ..runtime.simd import lanes, load_part, store_part
from ..runtime.views import Array, View, at, part, view

CHUNK = 512


@device
def _fill_rows(X: View, recipe: Any, factors: Array, out: View) -> None:
    count = X.rows
    fill(factors[0], out.data, count)
    for j in range(X.cols):
        x, target, factor = at(X, 0, j), at(out, 0, 1 + j), factors[1 + j]
        for i in range(count):
            target[i] = x[i * X.row_stride] * factor
    for m in range(1 + X.cols, out.cols):
        parent, x = at(out, 0, recipe[m, 0]), at(out, 0, 1 + recipe[m, 1])
        target, factor = at(out, 0, m), factors[m] / factors[1 + recipe[m, 1]]
        for i in range(0, count, lanes(target)):
            value = load_part(x, i, count - i, target) * factor
            store_part(target, i, value * load_part(parent, i, count - i, target), 0, count - i)


@Job
def _polynomial_features(
    team: Team,
    data: sig.TiedMatrix,
    recipe: sig.I64Matrix,
    factors: sig.F64Vector,
    result: sig.TiedMatrix,
    parts: int,
) -> None:
    X, out = view(data), view(result)
    for task in tasks(team, parts):  # one stretch for each thread, which it will take moments of
        stop = (task + 1) * X.rows // parts
        for i in range(task * X.rows // parts, stop, CHUNK):
            rows = min(CHUNK, stop - i)
            _fill_rows(
                part(X, i, 0, rows, X.cols), recipe, factors, part(out, i, 0, rows, out.cols)
            )


def monomials(X: Array, recipe: Any, factors: Array) -> Array:
    """Column m is factors[m]·column recipe[m, 0]·X[:, recipe[m, 1]].

    The first columns are factors[0], and then X times the next factors.
    """
    out = np.empty((len(X), len(factors)), X.dtype, order="F")
    flops = pool.BYTE * out.nbytes
    pool.run(_polynomial_features, flops, X, recipe, factors, out, pool.count(flops))
    return out
