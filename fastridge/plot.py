"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import Draws, Path, Posterior, Selection
from ._extras import require
from ._typing import MatrixLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

require("matplotlib", "matplotlib", "plot", __name__)

__all__ = ["intervals", "path", "predictive", "selection"]

GREY = "0.75"
INVISIBLE_CHANGE = 1e-3  # in the error, relative


def __dir__() -> list[str]:
    return __all__


def path(result: Path, *, ax: "Axes | None" = None, labels: int = 8, target: int = 0) -> "Axes":
    """Draw each coefficient against the penalty.

    Parameters
    ----------
    result : Path
        From `ridge_path` or `lasso_path`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    labels : int, default=8
        How many features to colour and name, the largest first. The rest are grey.
    target : int, default=0
        Which target to draw, of several.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `result` is not a `Path`.
    ValueError
        If the path has a kernel, or no such target.

    Examples
    --------
    >>> import fastridge as fr
    >>> from fastridge import plot
    >>> X, y = [[0, 1], [1, 0], [2, 2], [3, 1], [4, 3]], [1, 2, 6, 6, 11]
    >>> plot.path(fr.ridge_path(X, y)).get_xlabel()
    'penalty l2'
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


def selection(result: Selection, *, ax: "Axes | None" = None, target: int = 0) -> "Axes":
    """Draw the held-out error against the penalty, with bars of one standard error and the choice.

    Ends over which the error is flat are left out, unless the choice lies there.

    Parameters
    ----------
    result : Selection
        From `ridge_cv` or `lasso_cv`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    target : int, default=0
        Which target to draw, after ``per_target=True``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `result` is not a `Selection`.
    ValueError
        If there is no such target.

    Examples
    --------
    >>> import fastridge as fr
    >>> from fastridge import plot
    >>> X, y = [[0, 1], [1, 0], [2, 2], [3, 1], [4, 3]], [1, 2, 6, 6, 11]
    >>> plot.selection(fr.ridge_cv(X, y)).get_ylabel()
    'held-out mean squared error'
    """
    _expect(result, Selection)
    order = np.argsort(result.penalties)
    penalties = result.penalties[order]
    errors, bars = (_of_target(a, 1, target)[order] for a in (result.errors, result.std_errors))
    chosen = float(_of_target(np.asarray(result._choice), 0, target))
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
    result: Posterior | Draws,
    X: MatrixLike,
    *,
    x: ArrayLike | None = None,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    samples: int = 5,
    rng: np.random.Generator | int | None = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the predictive mean, its 95% bands without and with noise, and some draws.

    Parameters
    ----------
    result : Posterior or Draws
        From `posterior`.
    X : array-like, sparse matrix or data frame of shape (M, D) or (M,)
        The rows at which to predict.
    x : array-like of shape (M,), optional
        Where each row lies along the horizontal axis. Needed if X has several columns.
    data : pair of array-like, optional
        Points (x, y) to show, such as the training data.
    samples : int, default=5
        How many functions to draw from the posterior.
    rng : numpy.random.Generator, int or None, default=0
        The generator of the draws, or its seed.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `result` is not a `Posterior`.
    ValueError
        If there is not one position for each row.

    Examples
    --------
    >>> import fastridge as fr
    >>> from fastridge import plot
    >>> import numpy as np
    >>> x, y = [0, 1, 3, 4], [0, 1, 0, -1]
    >>> gp = fr.posterior(x, y, kernel=fr.RBF(1.0), prior_std=1, noise_std=0.1)
    >>> ax = plot.predictive(gp, np.linspace(0, 4, 50), data=(x, y))
    """
    _expect(result, Posterior, Draws)
    if np.ndim(result.intercept):
        raise ValueError("predictive draws one target, but this posterior has an axis of targets")
    mean = np.asarray(result.predict(X))
    along = np.ravel(np.asarray(X if x is None else x))
    if along.shape != mean.shape:
        raise ValueError(f"x must give one position for each of X's {len(mean)} rows")
    order = np.argsort(along, kind="stable")
    along, mean = along[order], mean[order]

    ax = _axes(ax)
    (line,) = ax.plot(along, mean, label="mean", zorder=3)
    for noise, alpha, label in ((False, 0.3, "95%: function"), (True, 0.12, "95%: new data")):
        band = np.asarray(result.predict_interval(X, include_noise=noise))[:, order]
        ax.fill_between(along, *band, color=line.get_color(), alpha=alpha, linewidth=0, label=label)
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


def intervals(
    result: Posterior | Draws,
    *,
    level: float = 0.95,
    count: int = 30,
    target: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each coefficient's posterior mean and credible interval.

    Parameters
    ----------
    result : Posterior or Draws
        Of a linear model.
    level : float, default=0.95
        The probability within each interval.
    count : int, default=30
        Of more features, those are shown that are the most deviations from 0.
    target : int, default=0
        Which target to draw, if there are several.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The features stand at 0, 1, … along x, in X's order.

    Examples
    --------
    >>> import fastridge as fr
    >>> from fastridge import plot
    >>> plot.intervals(fr.posterior([0, 1, 2, 3, 4], [1, 3, 4, 7, 9])).get_ylabel()
    'coefficient'
    """
    _expect(result, Posterior, Draws)
    ends = result.coef_interval(level)
    low, high, mean, std = (_of_target(a, 1, target) for a in (*ends, result.coef, result.coef_std))
    shown = np.sort(np.argsort(-abs(mean) / np.maximum(std, 1e-300), kind="stable")[:count])
    ax, places, names = _axes(ax), np.arange(len(shown)), result.feature_names
    ax.axhline(0, color="0.3", linewidth=0.6)
    ax.vlines(
        places, low[shown], high[shown], color=GREY, linewidth=3, label=f"{level:.0%} interval"
    )
    ax.plot(places, mean[shown], ".", label="posterior mean")
    labels = [str(names[j]) if names else f"x{j}" for j in shown]
    ax.set_xticks(places, labels, rotation=90, fontsize="small", parse_math=False, usetex=False)
    ax.set_ylabel("coefficient")
    ax.legend(fontsize="small", edgecolor="none")
    return ax


def _expect(result: Any, *kinds: type) -> None:
    if not isinstance(result, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"result must be a {wanted}, not {type(result).__name__}")


def _axes(ax: "Axes | None") -> "Axes":
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _of_target(values: Any, ndim: int, target: int) -> Any:
    """One target's values, from an array that has `ndim` axes before any axis of targets."""
    values = values if values.ndim > ndim else values[..., None]
    if not 0 <= target < values.shape[-1]:
        raise ValueError(f"target must be from 0 to {values.shape[-1] - 1}, not {target}")
    return values[..., target]


def _without_flat_ends(errors: Any, chosen: int) -> slice:
    """The part of a curve that changes, and the choice. A whole range has long flat ends."""
    ends = errors[[0, -1]]
    moved = [np.abs(errors - end) > INVISIBLE_CHANGE * min(end, np.ptp(errors)) for end in ends]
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
