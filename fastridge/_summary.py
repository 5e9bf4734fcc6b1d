"""The few lines that a result prints as. Nothing here does work that grows with the rows."""

import re
from collections.abc import Iterable, Sequence
from textwrap import shorten
from typing import Any

import numpy as np

MAX_ROWS, MAX_TARGETS, MAX_NAME_LENGTH = 10, 4, 32


def feature_labels(names: Any, columns: Any) -> list[Any]:
    return [names[j] if names else f"x{j}" for j in columns]


def by_effect(sizes: Any, spreads: Any) -> Any:
    """The features that are used, by falling effect, from the sizes (D, T) of their coefficients.

    An effect is a coefficient times its column's spread, so no unit counts, whether of X or of a
    target. Without the spreads, features keep their order.
    """
    used = np.flatnonzero(sizes.any(axis=1))
    if spreads is None or not len(used):
        return used
    effects = sizes[used] * spreads[used, None]
    shares = effects / np.maximum(effects.max(axis=0), 1e-300)
    return used[np.argsort(-shares.max(axis=1), kind="stable")]


def of_report(report: Any) -> str:
    fields = report._asdict() | {
        "solver": None,
        "declined": None,
        "at_bounds": report.at_bounds or None,
    }
    known = (f"{k}={_text(v, 2)}" for k, v in fields.items() if v is not None)
    declined = (f"  {name} declined: {reason}" for name, reason in report.declined)
    answered = [f"  {report.solver} answered"] if report.declined else []
    return "\n".join([f"Report({', '.join(known)})", *declined, *answered])


def of_fit(fit: Any) -> str:
    return _block(f"Fit: {_model(fit)}", _weights(fit), repr(fit.report))


def of_path(path: Any) -> str:
    K, lasso = len(path), path.gaps is not None
    steps = np.unique(np.linspace(0, K - 1, 5).round().astype(int))
    fits = [path[k] for k in steps]
    columns = {"l1" if lasso else "l2": path.penalties[steps]}
    if fits[0].coef is not None:
        columns["nonzero"] = [np.count_nonzero(fit.coef) for fit in fits]
        spreads, kind = (1.0, "coef") if path._spreads is None else (path._spreads, "effect")
        columns[f"largest |{kind}|"] = [np.abs(fit.coef.T * spreads).max() for fit in fits]
    return _block(
        f"Path: {_count(K, 'penalty', 'penalties')}, {_model(fits[0])}",
        _table([f"[{k}]" for k in steps], columns.items()),
        f"largest gap {path.gaps.max():.2g}" if lasso else "",
    )


def of_selection(selection: Any) -> str:
    chosen = np.argmax(np.equal.outer(selection.penalties, selection._choice), axis=0)
    at = (chosen, np.arange(len(chosen))) if np.ndim(chosen) else chosen
    low, high = selection.penalties.min(), selection.penalties.max()
    return _block(
        f"Selection: {'penalty' if selection.level is None else 'banded, at level'} "
        f"{_text(selection._choice)}, "
        f"of {len(selection.penalties)} tried from {low:.3g} to {high:.3g}",
        f"l2_ratio {selection.l2_ratio:g}" if selection.l2_ratio else "",
        "" if selection.relax in (None, 1) else f"relaxed, with {selection.relax:g} of the lasso",
        f"held-out mean squared error {_text(selection.errors[at])}"
        f" ± {_text(selection.std_errors[at], 2)}",
        of_fit(selection.fit),
    )


def of_posterior(posterior: Any) -> str:
    return _block(
        f"Posterior: {_model(posterior.fit)}",
        f"prior_std {_text(posterior.prior_std)}, noise_std {_text(posterior.noise_std)}, "
        f"log evidence {_text(posterior.log_evidence, 6)}",
        _weights(posterior.fit, None if np.ndim(posterior.intercept) else posterior),
        repr(posterior.report),
    )


def of_draws(draws: Any) -> str:
    chains, count, D = draws.draws.shape
    return _block(
        f"Draws: {_count(chains, 'chain')} of {count:,}, {_count(D, 'feature')}",
        f"noise_std {_text(draws.noise_std)}, at least {draws.ess.min():,.0f} effective draws, "
        f"r_hat at most {draws.r_hat.max():.3f}",
        _weights(draws.fit, draws),
    )


def of_fits(fits: Any) -> str:
    B, D = fits.coef.shape[:2]
    parts = [_count(B, "fit" if fits.forecast is None else "window"), _count(D, "feature")]
    coef, intercept, count = fits.coef, fits.intercept, fits.count
    if intercept.ndim > 1:
        parts.append(f"{_count(intercept.shape[1], 'target')}, of which the first is shown")
        coef, intercept, count = coef[..., 0], intercept[:, 0], count[:, 0]
    shown = np.unique(np.clip([0, 1, 2, B - 2, B - 1], 0, B - 1))
    is_labelled = fits.labels is not None and fits.forecast is None
    labels = [_name(fits.labels[i]) if is_labelled else f"[{i}]" for i in shown]
    columns = [("(count)", count[shown]), ("(intercept)", intercept[shown])]
    names = feature_labels(fits.feature_names, range(min(D, MAX_TARGETS)))
    columns += [(_name(name), coef[shown, j]) for j, name in enumerate(names)]
    return _block(f"Fits: {', '.join(parts)}", _table(labels, columns))


def of_moments(moments: Any) -> str:
    if moments._record is None:
        return "Moments: no rows yet"
    D, T = moments._record.xy.shape
    return (
        f"Moments: {_count(moments.count, 'row')} of total weight {moments._record.total:,.10g}, "
        f"{_count(D, 'feature')}, {_count(T, 'target')}"
    )


def _model(fit: Any) -> str:
    parts = [_count(fit.n_features, "feature")]
    if np.ndim(fit.intercept):
        parts.append(_count(len(fit.intercept), "target"))
    elif fit.target_names:
        parts.append(f"target {_name(fit.target_names[0])}")
    line = ", ".join([*parts, f"{fit.route} route"])
    return line if fit._expansion is None else f"{line}\n  {_kernel(fit._expansion.basis)}"


def _kernel(basis: Any) -> str:
    if basis is None:
        return "kernel Linear()"
    kernel = basis.functions.kernel
    # A caller's function goes by its name, and a learnt parameter needs only its first digits.
    text = getattr(getattr(kernel, "function", None), "__name__", kernel)
    text = re.sub(r"\d+\.\d{5,}(e[-+]\d+)?", lambda number: _text(float(number[0])), str(text))
    text = shorten(text, 88, placeholder=" ...")
    return f"kernel {text}, {_count(basis.width, 'basis function')}"


def _weights(fit: Any, posterior: Any = None) -> str:
    """The intercept and the coefficients; of many, those with the largest effects."""
    if fit.coef is None:
        return f"intercept {_text(fit.intercept)}"
    W = fit.coef.reshape(len(fit.coef), -1)
    (D, T), shown = W.shape, np.arange(len(W))
    if D > MAX_ROWS:
        shown = by_effect(np.abs(W[:, :MAX_TARGETS]), fit._spreads)[:MAX_ROWS]
    headings = fit.target_names or [f"target {t}" for t in range(T)]
    values = np.vstack([np.ravel(fit.intercept), W[shown]]).T[:MAX_TARGETS]
    columns = list(
        zip(map(_name, headings if fit.coef.ndim > 1 else ["coef"]), values, strict=False)
    )
    if posterior is not None:
        columns.append(("std", [posterior.intercept_std, *posterior.coef_std[shown]]))
    if D > MAX_ROWS and T == 1 and fit._spreads is not None:
        columns.append(("effect", [None, *(W[shown, 0] * fit._spreads[shown])]))
    table = _table(["(intercept)", *map(_name, feature_labels(fit.feature_names, shown))], columns)
    if len(shown) < D:
        rest = "more" if fit._spreads is None else "of smaller effect"
        used = np.count_nonzero(W.any(axis=1))
        table += f"\n... and {D - len(shown):,} {rest}; {used:,} of {D:,} are nonzero"
    return table


def _name(column: Any) -> str:
    text = str(column)
    text = text if text.isprintable() else repr(text)
    return text if len(text) <= MAX_NAME_LENGTH else text[: MAX_NAME_LENGTH - 3] + "..."


def _table(labels: Sequence[str], columns: Iterable[tuple[str, Any]]) -> str:
    left = max(map(len, labels))
    lines = [label.ljust(left) for label in ["", *labels]]
    for heading, values in columns:
        cells = [heading, *("" if value is None else _text(value) for value in values)]
        width = max(map(len, cells)) + 2
        lines = [line + cell.rjust(width) for line, cell in zip(lines, cells, strict=True)]
    return "\n".join(line.rstrip() for line in lines)


def _text(value: Any, digits: int = 4) -> str:
    if np.ndim(value):
        first = ", ".join(_text(item, digits) for item in value[:MAX_TARGETS])
        return f"[{first}{', ...' if len(value) > MAX_TARGETS else ''}]"
    if isinstance(value, str):
        return repr(value)
    return str(value) if isinstance(value, int | np.integer) else f"{value + 0.0:.{digits}g}"


def _count(n: int, one: str, many: str | None = None) -> str:
    return f"{n:,} {one if n == 1 else many or one + 's'}"


def _block(title: str, *parts: str) -> str:
    return "\n  ".join([title, *(line for part in parts for line in part.splitlines())])
