"""Results as data frames."""

from typing import Any

import numpy as np

from .._data.layout import Layout, spare_name
from .._summary import feature_labels
from .._typing import Array

NO_COEFFICIENTS = "A model with a kernel has no coefficients to put in a table"


def by_target(layout: Layout, keys: dict[Any, Array], columns: dict[Any, Array], key: str) -> Any:
    """A row for each of the keys; and for each target, under `key`, if there is an axis T."""
    rows, *tail = next(iter(columns.values())).shape
    for T in tail:
        keys = {name: values.repeat(T) for name, values in keys.items()}
        keys[key] = np.tile(layout.targets(T), rows)
    return layout.frame({name: values.ravel() for name, values in columns.items()}, keys)


def of_terms(fit: Any, others: dict[str, tuple[Any, Array]]) -> Any:
    """`others` are further columns, each as the intercept's value and the features' values."""
    if fit.coef is None:
        raise ValueError(NO_COEFFICIENTS)
    effects = (fit.coef.T * (np.nan if fit._spreads is None else fit._spreads)).T
    parts = {"coef": (fit.intercept, fit.coef), **others, "effect": (np.nan, effects)}
    first = (1, *np.shape(fit.intercept))
    columns = {name: np.concatenate([np.full(first, b), W]) for name, (b, W) in parts.items()}
    names = feature_labels(fit.feature_names, range(len(fit.coef)))
    terms = np.fromiter([spare_name("intercept", names), *names], object)
    return by_target(fit._layout, {"feature": terms}, columns, "target")


def of_path(path: Any) -> Any:
    if path.coefs is None:
        raise ValueError(NO_COEFFICIENTS)
    names = feature_labels(path.feature_names, range(path.coefs.shape[1]))
    taken = {*names, *map(str, names)}
    columns = {spare_name("intercept", taken): path.intercepts}
    columns |= {name: path.coefs[:, j] for j, name in enumerate(names)}
    if path.gaps is not None:
        columns[spare_name("gap", taken)] = np.broadcast_to(path.gaps, path.intercepts.T.shape).T
    keys = {spare_name("penalty", taken): path.penalties}
    return by_target(path._layout, keys, columns, spare_name("target", taken))


def of_curves(curves: Any, layout: Layout) -> Any:
    """Whatever the curves differ in is a key."""
    lengths, keys = [len(curve.penalties) for curve in curves], {}
    for name in "kernel", "l2_ratio", "relax":
        values = [getattr(curve, name) for curve in curves]
        if len(set(map(repr, values))) > 1:
            keys[name] = np.repeat(list(map(str, values)) if name == "kernel" else values, lengths)
    keys["penalty"], errors, std_errors = map(
        np.concatenate, zip(*((c.penalties, c.errors, c.std_errors) for c in curves), strict=True)
    )
    return by_target(layout, keys, {"error": errors, "std_error": std_errors}, "target")
