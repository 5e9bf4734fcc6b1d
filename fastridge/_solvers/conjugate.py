"""Preconditioned conjugate gradients, on all the targets at once."""

from collections.abc import Callable, Iterator

import numpy as np

from .._engine.views import Array


def dots(U: Array, V: Array) -> Array:
    return np.einsum("it,it->t", U, V)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def conjugate_gradients(
    multiply: Callable[[Array], Array], precondition: Callable[[Array], Array], B: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the solution, its residual and the step's length, for as long as the caller wants."""
    X, P, R, previous = np.zeros_like(B), np.zeros_like(B), B.copy(), np.zeros(B.shape[1])
    while True:
        Z = precondition(R)
        current = dots(R, Z)
        P *= _ratio(current, previous)
        P += Z
        product, previous = multiply(P), current
        length = _ratio(current, dots(P, product))
        X += length * P
        R -= length * product
        yield X, R, length
