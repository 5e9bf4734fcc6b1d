"""The explicit basis of a polynomial kernel."""

from typing import Any

import numpy as np

from . import threads
from .simd import lanes, load_part, store_part
from .team import Team, tasks
from .threads import Job
from .views import Array, at, ceil_div, view

CHUNK = 512


@Job
def _polynomial_features(
    team: Team, data: Array, recipe: Any, factors: Array, result: Array
) -> None:
    X, out = view(data), view(result)
    for task in tasks(team, ceil_div(X.rows, CHUNK)):
        first, count = task * CHUNK, min(CHUNK, X.rows - task * CHUNK)
        for i in range(count):
            at(out, first, 0)[i] = factors[0]
        for m in range(1, out.cols):
            parent, x = at(out, first, recipe[m, 0]), at(X, first, recipe[m, 1])
            target, factor = at(out, first, m), factors[m]
            for i in range(0, count, lanes(target)):
                value = load_part(parent, i, count - i, target) * load_part(x, i, count - i, target)
                store_part(target, i, value * factor, 0, count - i)


def monomials(X: Array, recipe: Any, factors: Array) -> Array:
    """Column m is factors[m]·column recipe[m, 0]·X[:, recipe[m, 1]]. The first is factors[0]."""
    out = np.empty((len(X), len(factors)), X.dtype, order="F")
    flops = threads.BYTE * out.nbytes
    threads.run(_polynomial_features, flops, np.asfortranarray(X), recipe, factors, out)
    return out
