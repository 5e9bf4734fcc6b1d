"""Choosing a penalty from its curve of held-out errors."""

from typing import Any, NamedTuple

import numpy as np

from .._typing import Array

RULES = ("min", "1se")
TIE = 1e-13  # errors this close differ only by rounding


class Criterion(NamedTuple):
    rule: str  # "min", or "1se" for the largest penalty within a standard error of the minimum
    pooled: bool  # whether all the targets share one curve


def choose(penalties: Array, errors: Array, std_errors: Array, rule: str) -> Any:
    """The index of the chosen penalty, for each column of `errors`. Ties go to the largest."""
    bar = errors.min(axis=0) * (1 + TIE)
    if rule == "1se":
        bar = bar + np.take_along_axis(std_errors, errors.argmin(axis=0)[None], axis=0)[0]
    return np.where((errors <= bar).T, penalties, -1.0).argmax(axis=-1)
