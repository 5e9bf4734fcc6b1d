"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from typing import Any

import numpy as np

from . import Path, Posterior, Selection
from ._extras import require

require("matplotlib", "matplotlib", "plot", __name__)

__all__ = ["path", "predictive", "selection"]

GREY = "0.75"
FLAT = 1e-3  # a relative change in error that cannot be seen
BAND = 1.959964  # standard deviations that hold 95%


def path(result: Path, *, ax: Any = None, labels: int = 8, target: int = 0) -> Any:
    """Each coefficient against the penalty.

    Args:
        labels: how many features to colour and name, the largest first. The rest are grey.
        target: which to draw, of several.
    """
    from matplotlib.collections import LineCollection

    _expect(result, Path)
    if result.coefs is None:
        raise ValueError("A path with a kernel has no coefficients to draw")
    order = np.argsort(result.penalties)
    penalties = result.penalties[order]
    W = _of_target(result.coefs, 2, target)[order]
    sizes = np.abs(W).max(axis=0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named, rest = ranked[:labels], ranked[labels:]

    ax = _axes(ax)
    _penalty_axis(ax, penalties, result.gaps is not None)
    ax.set_ylabel("coefficient")
    ax.axhline(0, color="0.3", linewidth=0.6)
    curves = [np.column_stack([penalties, W[:, j]]) for j in rest]
    ax.add_collection(LineCollection(curves, colors=GREY, linewidths=0.6, zorder=1))
    lines = [ax.plot(penalties, W[:, j], marker="o" if len(W) == 1 else "")[0] for j in named]
    if lines:
        names = result.feature_names
        _legend_of_names(ax, lines, [str(names[j]) if names else f"x{j}" for j in named])
    return ax


def selection(result: Selection, *, ax: Any = None, target: int = 0) -> Any:
    """The held-out error against the penalty, with bars of one standard error and the choice.

    Ends over which the error is flat are left out, unless the choice lies there.

    Args:
        target: which to draw, after `per_target=True`.
    """
    _expect(result, Selection)
    order = np.argsort(result.penalties)
    penalties = result.penalties[order]
    errors, bars = (_of_target(a, 1, target)[order] for a in (result.errors, result.std_errors))
    chosen = float(_of_target(np.asarray(result.penalty), 0, target))
    shown = _without_flat_ends(errors, int(np.argmax(penalties == chosen)))
    penalties, errors, bars = penalties[shown], errors[shown], bars[shown]

    ax = _axes(ax)
    _penalty_axis(ax, penalties, result.fit.report.gap is not None)
    ax.set_ylabel("held-out mean squared error")
    if errors.max() > 30 * errors.min() > 0:  # or else the minimum would be lost along the floor
        ax.set_yscale("log")
    label = "± 1 standard error"
    ax.errorbar(penalties, errors, bars, fmt=".-", ecolor=GREY, linewidth=1, label=label)
    ax.axvline(chosen, color="C3", linestyle="--", linewidth=1, label=f"chosen: {chosen:.3g}")
    ax.legend(fontsize="small", edgecolor="none")
    return ax


def predictive(
    result: Posterior,
    X: Any,
    *,
    x: Any = None,
    data: tuple[Any, Any] | None = None,
    samples: int = 5,
    rng: Any = 0,
    ax: Any = None,
) -> Any:
    """The predictive mean at the rows of X, its 95% bands without and with noise, and some draws.

    Args:
        x: where each row lies along the horizontal axis. Needed if X has several columns.
        data: points (x, y) to show, such as the training data.
        samples: how many functions to draw from the posterior, using the generator or seed `rng`.
    """
    _expect(result, Posterior)
    mean = np.asarray(result.predict(X))
    along = np.ravel(np.asarray(X if x is None else x))
    if along.shape != mean.shape:
        raise ValueError(f"x must give one position for each of X's {len(mean)} rows")
    order = np.argsort(along, kind="stable")
    along, mean = along[order], mean[order]

    ax = _axes(ax)
    (line,) = ax.plot(along, mean, label="mean", zorder=3)
    for noise, alpha, label in ((False, 0.3, "95%: function"), (True, 0.12, "95%: new data")):
        half = BAND * np.asarray(result.predict_std(X, include_noise=noise))[order]
        style = {"color": line.get_color(), "alpha": alpha, "linewidth": 0, "label": label}
        ax.fill_between(along, mean - half, mean + half, **style)
    if samples:
        draws = result.sample(X, samples, include_noise=False, rng=rng)
        ax.plot(along, draws.T[order], color="C1", linewidth=0.6, alpha=0.8)[0].set_label("draws")
    if data is not None:
        size = 6 if np.size(data[0]) < 100 else 2  # so that many points do not bury the bands
        ax.plot(*map(np.ravel, data), "k.", markersize=size, label="data", zorder=4)
    if x is None and result.feature_names:
        ax.set_xlabel(str(result.feature_names[0]), parse_math=False, usetex=False)
    ax.margins(x=0)
    ax.legend(fontsize="small", edgecolor="none")
    return ax


def _expect(result: Any, kind: type) -> None:
    if not isinstance(result, kind):
        raise TypeError(f"result must be a {kind.__name__}, not {type(result).__name__}")


def _axes(ax: Any) -> Any:
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _of_target(values: Any, ndim: int, target: int) -> Any:
    """One target's values, from an array that has `ndim` axes before any axis of targets."""
    values = values if values.ndim > ndim else values[..., None]
    if not 0 <= target < values.shape[-1]:
        raise ValueError(f"target must be from 0 to {values.shape[-1] - 1}, not {target}")
    return values[..., target]


def _without_flat_ends(errors: Any, chosen: int) -> slice:
    """A search of the whole range ends in many decades over which nothing changes."""
    moved = [np.abs(errors - end) > FLAT * min(end, np.ptp(errors)) for end in errors[[0, -1]]]
    first = int(moved[0].argmax()) - 1
    last = len(errors) - int(moved[1][::-1].argmax())
    return slice(max(min(first, chosen), 0), max(last, chosen) + 1)


def _penalty_axis(ax: Any, rising: Any, lasso: bool) -> None:
    ax.set_xlabel("penalty l1" if lasso else "penalty l2")
    ax.margins(x=0.02)
    if rising[0] > 0:
        ax.set_xscale("log")
    elif rising[-1] > 0:  # a log axis has no place for 0
        ax.set_xscale("symlog", linthresh=rising[rising > 0][0])


def _legend_of_names(ax: Any, lines: list[Any], names: list[str]) -> None:
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "handlelength": 1}
    legend = ax.legend(lines, ["name"] * len(lines), frameon=False, fontsize="small", **beside)
    # Set afterwards: a legend hides a label that starts with _, and typesets one that has $.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False, usetex=False)
