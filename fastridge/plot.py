"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import ConvergenceError, Draws, Path, Posterior, Selection
from ._extras import require
from ._summary import by_effect, feature_labels
from ._typing import MatrixLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

require("matplotlib", "matplotlib", "plot", __name__)

__all__ = ["intervals", "path", "predictive", "selection"]

GREY = "0.75"
COUNTS = 9  # along the top of a lasso's curve
INVISIBLE_CHANGE = 1e-3  # in the error, relative


def __dir__() -> list[str]:
    return __all__


def path(
    result: Path,
    *,
    ax: "Axes | None" = None,
    labels: int = 8,
    target: int = 0,
    effects: bool = False,
) -> "Axes":
    """Draw each coefficient against the penalty.

    Parameters
    ----------
    result : Path
        From `ridge_path` or `lasso_path`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    labels : int, default=8
        How many features to colour and name, by their effect. The rest are grey.
    target : int, default=0
        Which target to draw, of several.
    effects : bool, default=False
        Draw each coefficient times its feature's deviation, so that they can be compared.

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
    if effects and result._spreads is None:
        raise ValueError("This path was saved without its features' deviations; fit it again")
    spreads = np.ones(W.shape[1]) if result._spreads is None else result._spreads
    ranked = by_effect(np.abs(W).max(axis=0)[:, None], spreads)
    named, rest, W = ranked[:labels], ranked[labels:], W * spreads if effects else W

    ax = _axes(ax)
    _penalty_axis(ax, penalties, result.gaps is not None)
    _label_y(ax, "effect" if effects else "coefficient", result, target)
    ax.axhline(0, color="0.3", linewidth=0.6)
    curves = [np.column_stack([penalties, W[:, j]]) for j in rest]
    ax.add_collection(LineCollection(curves, colors=GREY, linewidths=0.6, zorder=1))
    lines = [ax.plot(penalties, W[:, j], marker="o" if len(W) == 1 else "")[0] for j in named]
    if lines:
        _legend_of_names(ax, lines, feature_labels(result.feature_names, named))
    return ax


def selection(result: Selection, *, ax: "Axes | None" = None, target: int = 0) -> "Axes":
    """Draw the held-out error against the penalty, with standard errors and both rules' choices.

    Other candidates' curves are grey. For the lasso, the top axis counts the features in use. Ends
    over which the error is flat are left out, unless a choice lies there.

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
    choices = {rule: float(_of_target(at, 0, target)) for rule, at in result._choices().items()}
    shown = _without_flat_ends(errors, np.searchsorted(penalties, list(choices.values())))
    penalties, errors, bars = penalties[shown], errors[shown], bars[shown]

    ax = _axes(ax)
    _penalty_axis(ax, penalties, result.fit.report.gap is not None)
    ax.set_ylabel("held-out mean squared error")
    if errors.max() > 30 * errors.min() > 0:  # or else the minimum would be lost along the floor
        ax.set_yscale("log")
    label = "± 1 standard error"
    ax.errorbar(penalties, errors, bars, fmt=".-", ecolor=GREY, linewidth=1, label=label)
    ax.set_ylim(ax.get_ylim())  # which the other candidates must not stretch
    others = [curve for curve in result.curves if not np.array_equal(curve.errors, result.errors)]
    for k, curve in enumerate(others):
        x, y = curve.penalties, _of_target(curve.errors, 1, target)
        style: Any = {"color": GREY, "linewidth": 0.8, "label": None if k else "other candidates"}
        ax.plot(np.sort(x), y[np.argsort(x)], zorder=1, scalex=False, **style)
    for rule, at in choices.items():
        colour, label = ("C3", ", chosen") if at == chosen else ("0.3", "")
        line: Any = {"linestyle": "--" if rule == "min" else ":", "linewidth": 1}
        ax.axvline(at, color=colour, label=f"{rule}: {at:.3g}{label}", **line)
    if result.l2_ratio is not None:
        _count_features(ax, result, order[shown])
    ax.legend(fontsize="small", edgecolor="none")
    return ax


def _count_features(ax: Any, result: Selection, steps: Any) -> None:
    try:
        fits: Any = result.path
    except ConvergenceError as error:
        fits = error.fit
    except ValueError:  # the rows are gone, or have changed
        return
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, COUNTS).round().astype(int))]
    counts = [np.count_nonzero(fits[k]._matrix.any(axis=1)) for k in steps]
    top = ax.secondary_xaxis("top")
    top.set_xlabel("features in use")
    top.set_xticks(result.penalties[steps], counts)
    top.set_xticks([], minor=True)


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
    if result.target_names:
        ax.set_ylabel(str(result.target_names[0]), parse_math=False, usetex=False)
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
        Of more features, those with the largest effects are shown.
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
    low, high, mean = (_of_target(a, 1, target) for a in (*ends, result.coef))
    shown = np.arange(len(mean))
    if len(mean) > count:
        shown = np.sort(by_effect(abs(mean)[:, None], result.fit._spreads)[:count])
    ax, places = _axes(ax), np.arange(len(shown))
    ax.axhline(0, color="0.3", linewidth=0.6)
    ax.vlines(
        places, low[shown], high[shown], color=GREY, linewidth=3, label=f"{level:.0%} interval"
    )
    ax.plot(places, mean[shown], ".", label="posterior mean")
    labels = list(map(str, feature_labels(result.feature_names, shown)))
    ax.set_xticks(places, labels, rotation=90, fontsize="small", parse_math=False, usetex=False)
    _label_y(ax, "coefficient", result, target)
    ax.legend(fontsize="small", edgecolor="none")
    return ax


def _expect(result: Any, *kinds: type) -> None:
    if not isinstance(result, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"result must be a {wanted}, not {type(result).__name__}")


def _axes(ax: "Axes | None") -> "Axes":
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _label_y(ax: Any, what: str, result: Any, target: int) -> None:
    names = result.target_names or ()
    label = f"{what} for {names[target]}" if len(names) > 1 else what
    ax.set_ylabel(label, parse_math=False, usetex=False)


def _of_target(values: Any, ndim: int, target: int) -> Any:
    """One target's values, from an array that has `ndim` axes before any axis of targets."""
    values = values if values.ndim > ndim else values[..., None]
    if not 0 <= target < values.shape[-1]:
        raise ValueError(f"target must be from 0 to {values.shape[-1] - 1}, not {target}")
    return values[..., target]


def _without_flat_ends(errors: Any, chosen: Any) -> slice:
    """The part of a curve that changes, and the choices. A whole range has long flat ends."""
    ends = errors[[0, -1]]
    moved = [np.abs(errors - end) > INVISIBLE_CHANGE * min(end, np.ptp(errors)) for end in ends]
    first = int(moved[0].argmax()) - 1
    last = len(errors) - int(moved[1][::-1].argmax())
    return slice(max(min(first, *chosen), 0), max(last, *chosen) + 1)


def _penalty_axis(ax: Any, rising: Any, lasso: bool) -> None:
    ax.set_xlabel("penalty l1" if lasso else "penalty l2")
    ax.margins(x=0.02)
    if rising[0] > 0:
        ax.set_xscale("log")
    elif rising[-1] > 0:  # a log axis has no place for 0
        ax.set_xscale("symlog", linthresh=rising[rising > 0][0])


def _legend_of_names(ax: Any, lines: list[Any], names: list[Any]) -> None:
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "handlelength": 1}
    legend = ax.legend(lines, ["name"] * len(lines), frameon=False, fontsize="small", **beside)
    # Set afterwards: a legend hides a label that starts with _, and typesets one that has $.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=str(name), parse_math=False, usetex=False)
