"""Kernel parameters that learning holds, or keeps within a range."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.arguments import check_sign, number
from .._data.arrays import read_floats


class Bounded(float):
    """A number that `learn_kernel` keeps from `low` to `high`."""

    low: float
    high: float

    def __new__(cls, value: float, low: float, high: float) -> "Bounded":
        self = super().__new__(cls, min(max(value, low), high))
        self.low, self.high = low, high
        return self

    @property
    def value(self) -> float:
        return float(self)

    def __reduce__(self) -> tuple[type, tuple[float, ...]]:
        return Bounded, (self.value, self.low, self.high)

    def __repr__(self) -> str:
        if self.low == self.high:
            return f"fixed({self.value!r})"
        return f"between({self.low!r}, {self.high!r}, start={self.value!r})"


def fixed(value: ArrayLike) -> float | tuple[float, ...]:
    """Mark a kernel's parameter as one that `learn_kernel` is to leave as it is.

    Parameters
    ----------
    value : float or array-like of shape (D,)
        The parameter, or a length scale for each feature.

    Returns
    -------
    float or tuple of float
        To use in its place. Arithmetic on it gives plain numbers.

    Raises
    ------
    ValueError
        If a value is negative or not finite.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.Periodic(1.0, period=fr.fixed(12))
    Periodic(length_scale=1.0, period=fixed(12.0))
    """
    values = check_sign(read_floats(value, "value"), "value")
    if values.ndim > 1:
        raise ValueError(f"value must be one number or one per feature, not {values.shape}")
    held = tuple(Bounded(v, v, v) for v in np.ravel(values).tolist())
    return held if values.ndim else held[0]


def between(low: float, high: float, *, start: float | None = None) -> float:
    """Mark a kernel's parameter as one that `learn_kernel` is to keep within a range.

    Parameters
    ----------
    low, high : float
        The range's ends. One of them may be 0 or infinite.
    start : float, optional
        The value until it is learnt. By default, the geometric mean of the finite, positive ends.

    Returns
    -------
    float
        To use in place of the parameter. Arithmetic on it gives plain numbers.

    Raises
    ------
    ValueError
        If the range is empty, or does not hold `start`.

    Examples
    --------
    >>> import fastridge as fr
    >>> fr.RBF(fr.between(1, 100))
    RBF(length_scale=between(1.0, 100.0, start=10.0))
    """
    low, high = number(low, "low"), number(high, "high", zero=False, infinity=True)
    if not low < high:
        raise ValueError(f"between needs low < high, but has {low:g} and {high:g}")
    if start is None:
        ends = [end for end in (low, high) if 0 < end < math.inf] or [1.0]
        return Bounded(math.sqrt(ends[0]) * math.sqrt(ends[-1]), low, high)
    if not low <= (start := number(start, "start", zero=False)) <= high:
        raise ValueError(f"start must be from {low:g} to {high:g}, not {start:g}")
    return Bounded(start, low, high)


def read_parameter(value: Any, name: str, zero: bool = False) -> float:
    """A checked number, which keeps any bounds."""
    checked = number(value, name, zero=zero)
    return value if isinstance(value, Bounded) else checked


def moved(old: Any, new: float) -> float:
    """A parameter's new value, within the bounds of the old."""
    return Bounded(new, old.low, old.high) if isinstance(old, Bounded) else new
