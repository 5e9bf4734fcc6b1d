"""The explicit basis of a polynomial kernel."""

from typing import Any

import numpy as np

from . import threads
from .simd import lanes, load_part, store_part
from .team import Team, tasks
from .threads import Job
from .vectors import fill
from .views import Array, at, ceil_div, view

CHUNK = 512


@Job
def _polynomial_features(
    team: Team, data: Array, recipe: Any, factors: Array, result: Array
) -> None:
    X, out = view(data), view(result)
    for task in tasks(team, ceil_div(X.rows, CHUNK)):
        first, count = task * CHUNK, min(CHUNK, X.rows - task * CHUNK)
        fill(factors[0], at(out, first, 0), count)
        for j in range(X.cols):
            x = at(X, first, j)
            target = at(out, first, 1 + j)
            factor = factors[1 + j]
            for i in range(count):
                target[i] = x[i * X.row_stride] * factor
        for m in range(1 + X.cols, out.cols):
            parent, x = at(out, first, recipe[m, 0]), at(out, first, 1 + recipe[m, 1])
            target = at(out, first, m)
            factor = factors[m] / factors[1 + recipe[m, 1]]
            for i in range(0, count, lanes(target)):
                value = load_part(x, i, count - i, target) * factor
                store_part(target, i, value * load_part(parent, i, count - i, target), 0, count - i)


def monomials(X: Array, recipe: Any, factors: Array) -> Array:
    """Column m is factors[m]·column recipe[m, 0]·X[:, recipe[m, 1]].

    The first columns are factors[0], and then X times the next factors.
    """
    out = np.empty((len(X), len(factors)), X.dtype, order="F")
    flops = threads.BYTE * out.nbytes
    threads.run(_polynomial_features, flops, X, recipe, factors, out)
    return out
