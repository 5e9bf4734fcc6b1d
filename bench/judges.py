"""Each judge draws a problem, makes one public call, and yields (what, error, allowed)."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg

import fastridge as fr
from bench import exact, problems, real
from bench.problems import decades, pick
from fastridge import reference

EPS = np.finfo(float).eps
PROMISE, PROMISE_FLOAT32, SIX_DIGITS, GAP = 1e-10, 1e-4, 1e-6, 1e-8
# Another solver's rounding error is one draw from a distribution. To be no worse than that
# solver is to be within this factor of the worst of a few draws.
LUCK, DRAWS = 4, 6
SLACK = 100  # on eps·condition, since the oracle rounds too
KERNEL_ROUNDINGS = 64  # the expanded square may lose 5 bits
EXACT_COLUMNS = 70  # the most that mpmath is asked to solve for
HARSHNESS = {"small": 12, "medium": 3, "large": 1.5, "ordinary": 1, "borderline": 5}
MIXED = ("small", "small", "medium", "ordinary", "ordinary", "borderline")
TARGETS = (None,) * 5 + (1, 2, 3, 9, 20)


def relative(ours, theirs, size=None):
    error = linalg.norm(np.ravel(ours - theirs), check_finite=False)
    return error / max(linalg.norm(np.ravel(theirs if size is None else size)), 1e-300)


def _draw(rng, notes, sizes=("small",) * 30 + ("medium",) * 9 + ("large",), most=12, **options):
    size = pick(rng, *sizes)
    problem = problems.draw(rng, size, min(HARSHNESS[size], most), **options)
    notes |= problem.notes
    return problem


def _route(rng, notes, problem, kernel=None):
    N, D = problem.X.shape
    finite = kernel is None or (isinstance(kernel, fr.Polynomial | fr.Linear) and D < 12)
    routes = ["auto"] + ["primal"] * (finite and D < 1000) + ["dual"] * (N < 1000)
    notes["route"] = pick(rng, *routes)
    return notes["route"]


def _l2(rng, problem, least=-24):
    lowest = least if len(problem.X.T) < 15 else -4
    return problems.penalty_scale(problem) * decades(rng, pick(rng, -3, lowest), 1)


def _householder(problem, y, l2):
    """Answers by Householder QR, on the centred rows in a few different orders."""
    A = np.vstack([problem.centred(problem.X), np.diag(np.sqrt(l2 * problem.units))])
    b = np.append(problem.centred(y), np.zeros(len(l2)))
    live, rng = A.any(axis=0), np.random.default_rng(0)
    norms = linalg.norm(A[:, live], axis=0)
    singular = not live.any() or np.linalg.cond(A[:, live] / norms) > 1e15
    if not singular:  # or dependent but for the rounding of X, which goes with its raw size
        raw = np.hypot(norms, np.sqrt(problem.weights @ problem.X[:, live] ** 2))
        singular = linalg.svdvals(A[:, live] / raw)[-1] < 4 * EPS
    for _ in range(DRAWS):
        if singular:  # which needs the reference's pivoted QR
            rows = rng.permutation(len(y))
            model = problem.model | {"weights": problem.weights[rows]}
            yield reference.solve(problem.X[rows], y[rows], l2=l2, **model).coef
            continue
        rows, coef = rng.permutation(len(A)), np.zeros(len(l2))
        Q, R = linalg.qr(A[rows][:, live], mode="economic")
        coef[live] = linalg.solve_triangular(R, Q.T @ b[rows])
        yield coef


def _worst(ours, theirs, size):
    """The largest relative distance over targets, which are the columns."""
    errors, sizes = (linalg.norm(A, axis=0, check_finite=False) for A in (ours - theirs, size))
    return np.max(errors / np.maximum(sizes, 1e-300))


def _table(values, rows):
    return np.reshape(values, (rows, -1))


def coefficients(problem, fit, l2, promise=PROMISE, targets=slice(None)):
    """The promise for ridge, on the worst target: 1e-10, or else as good as Householder QR."""
    X, Y, W = problem.X, problem.Y[:, targets], _table(fit.coef, len(l2))[:, targets]
    norms = linalg.norm(problem.centred(X), axis=0)
    allowed = max(promise, PROMISE_FLOAT32 * problem.is_float32)
    answers, against = reference.solve(X, Y, l2=l2[:, None], **problem.model).coef, "SciPy"
    t = np.argmax([relative(norms * w, norms * v) for w, v in zip(W.T, answers.T, strict=True)])
    y, coef, expected = Y[:, t], W[:, t], answers[:, t]

    def error(answer):
        return relative(norms * answer, norms * expected)

    hard = len(l2) < 15 and (fit.report.condition or 1) > 1e12
    if (hard or error(coef) > allowed / 2) and len(l2) <= EXACT_COLUMNS:
        expected, against = exact.ridge(X, y, l2, **problem.model)[0], "mpmath"
    if error(coef) > allowed:
        allowed = max(allowed, LUCK * max(map(error, _householder(problem, y, l2))))
    yield f"coefficients against {against}", error(coef), allowed

    # Whatever the coefficients, the intercept has to leave a residual whose mean is 0.
    shares = problem.weights[None] / problem.weights.sum()
    means, sizes = shares @ (Y - X @ W), shares @ (abs(Y) + abs(X) @ abs(W))
    intercepts = np.ravel(fit.intercept)[targets]
    yield "intercept", _worst(intercepts, means * problem.model["intercept"], sizes), allowed


def _at_new_rows(call, given):
    """What `call` gives for all the rows, above what it gives for the first alone."""
    first = given[0] if isinstance(given, np.ndarray) else given[:1]
    return _table(np.concatenate([call(given), call(first)]), given.shape[0] + 1)


def _with_first(X):
    return np.vstack([X, X[0]])


def _rounding(problem, count):
    return count * np.finfo(problem.given.dtype).eps


def linear_fit(rng, problem, fit, l2, **options):
    yield from coefficients(problem, fit, l2, **options)
    X, given = problem.new_rows(rng)
    X, W = _with_first(X), _table(fit.coef, len(l2))
    ours, sizes = _at_new_rows(fit.predict, given), abs(X) @ abs(W) + abs(fit.intercept)
    yield "sums in predict", _worst(ours, X @ W + fit.intercept, sizes), _rounding(problem, 16)


def ridge(rng, notes):
    problem = _draw(rng, notes)
    D, route = len(problem.X.T), _route(rng, notes, problem)
    l2 = problems.factors(rng, D) * _l2(rng, problem) * (rng.random() < 0.75 or D > 70)
    notes["l2"] = f"{l2.min():.0e} to {l2.max():.0e}"
    given = float(l2[0]) if np.ptp(l2) == 0 else l2[:, None]
    fit = fr.solve(problem.given, problem.y, l2=given, route=route, **problem.model)
    notes["report"] = fit.report
    yield from linear_fit(rng, problem, fit, l2)


def moments(rng, notes):
    problem = _draw(rng, notes, MIXED)
    (N, D), weights = problem.X.shape, problem.model["weights"]
    l2, parts = problems.factors(rng, D) * _l2(rng, problem), [fr.Moments(), fr.Moments()]
    for rows in np.split(np.arange(N), np.sort(rng.integers(0, N + 1, pick(rng, 0, 3, 12)))):
        X, y = (
            (problem.given, problem.y) if len(rows) == N else (problem.given[rows], problem.y[rows])
        )
        pick(rng, *parts).update(X, y, None if weights is None else weights[rows])
    merged = parts[0] + parts[1]
    yield "count", abs(merged.count - np.count_nonzero(problem.weights)), 0.5
    options = {name: problem.model[name] for name in ("intercept", "standardize")}
    condition = _normal_condition(problem, l2)
    try:
        fit = merged.solve(l2=l2[:, None], **options)
    except np.linalg.LinAlgError:  # it may refuse, but only what is ill-conditioned
        yield "refusal", 1 / condition, 1e-7
        return
    promise = np.clip(SLACK * EPS * condition, PROMISE, SIX_DIGITS)
    yield from linear_fit(rng, problem, fit, l2, promise=promise)


def _normal_condition(problem, l2):
    """Of the normal equations at unit diagonal."""
    A = np.vstack([problem.centred(problem.X), np.diag(np.sqrt(l2 * problem.units))])
    A = A[:, A.any(axis=0)]
    return min(np.linalg.cond(A / linalg.norm(A, axis=0)), 1e100) ** 2 if A.size else 1.0


def lasso(rng, notes):
    """A gap of `tol` promises an objective within that share of the empty model's of the least."""
    problem = _draw(rng, notes, ("small", "small", "small", "medium"), targets=(None,))
    A, b = problem.centred(problem.X), problem.centred(problem.y)[:, 0]
    factors, roots = problems.factors(rng, len(A.T)), np.sqrt(problem.units)
    l1 = factors * (2 * np.abs(b @ A / roots).max() or 1.0) * decades(rng, -4, 0.2)
    l2 = factors * pick(rng, 0, 0, _l2(rng, problem, -6))
    model = {"l1": l1, "l2": l2, "positive": rng.random() < 0.25} | problem.model
    notes["positive"] = model["positive"]
    fit = fr.solve(problem.given, problem.y, **model)
    expected = reference.solve(problem.X, problem.y, **model)
    notes["report"] = fit.report

    def objective(w):
        return linalg.norm(b - A @ w) ** 2 + l2 @ (roots * w) ** 2 + l1 @ abs(roots * w)

    excess = (objective(fit.coef) - objective(expected.coef)) / (b @ b or 1.0)
    # Huge free coefficients that cancel cannot be stored, or evaluated, any closer than this.
    rounding = EPS * relative(abs(A) @ abs(expected.coef), 0, b)
    yield "objective", max(excess, 0.0), GAP + LUCK * rounding
    yield "reported gap", fit.report.gap or 0.0, GAP
    yield "negative coefficients", model["positive"] * np.count_nonzero(fit.coef < 0), 0.5


def _offset(problem):
    """How much cancels in intercept + x·coef, however exact the two are."""
    spread = (problem.X - problem.X[0]).std(axis=0)
    return np.max(abs(problem.X[0]) / np.where(spread > 0, spread, np.inf))


def _kernel_inputs(problem, X):
    """X as a kernel sees it."""
    if problem.model["standardize"] and problem.model["intercept"]:
        origin = problem.X[problem.weights.argmax()]
        X = X - origin - np.average(problem.X - origin, axis=0, weights=problem.weights)
    return X / np.sqrt(problem.units)


def kernel_matrix(rng, notes):
    problem = _draw(rng, notes, MIXED)
    problem.model["standardize"] = False
    kernel = notes["kernel"] = problems.kernel(rng, problem)
    X, (Z, given) = problem.X, problem.new_rows(rng)
    K, out = kernel(problem.given), np.full((len(Z), len(X)), np.nan, given.dtype)
    kernel(given, problem.given, out=out)
    expected = reference.gram(kernel, np.vstack([X, Z]))
    roots, N = np.sqrt(expected.diagonal()) + 1e-150, len(X)
    rows = [*range(len(roots)), N, *range(N, len(roots))]
    ours = np.vstack([K, out, kernel(given[:1], problem.given), kernel(problem.given, given).T])
    errors = abs(ours - expected[rows, :N]) / roots[rows, None] / roots[:N]
    yield f"{K.dtype} values", errors.max(), _rounding(problem, KERNEL_ROUNDINGS)
    yield "asymmetric values", np.count_nonzero(K != K.T), 0.5


@dataclass
class Model:
    """Ridge or kernel ridge on a problem, at any penalty."""

    problem: problems.Problem
    kernel: Any
    factors: np.ndarray
    route: str | None = None  # for what is not refined, and so has the condition of its route

    @cached_property
    def K(self):
        return reference.gram(self.kernel, _kernel_inputs(self.problem, self.problem.X))

    @cached_property
    def scale(self):
        """An l2 that about halves the largest effect."""
        if self.kernel is None:
            return problems.penalty_scale(self.problem)
        return self.K.diagonal() @ self.problem.weights or 1.0

    @cached_property
    def spectrum(self):
        """The falling eigenvalues that the penalty is added to, but for those that must be 0."""
        p = self.problem
        count = max(np.count_nonzero(p.weights) - p.model["intercept"], 1)
        if self.kernel is not None:
            return np.maximum(linalg.eigvalsh(p.centred(p.centred(self.K).T))[::-1][:count], 0)
        factors = np.where(self.factors > 0, self.factors, 1.0) * p.units
        return linalg.svdvals(p.centred(p.X) / np.sqrt(factors))[:count] ** 2

    def condition(self, l2):
        """Rounding XᵀX or K moves any solver's predictions by eps times this."""
        shifted = self.kernel is not None and self.problem.model["standardize"]
        linear = isinstance(self.kernel, fr.Linear | None)
        # A rounded mean moves the origin, which only a stationary kernel cannot tell.
        offset = _offset(self.problem) * (linear or (shifted and not self.kernel._is_stationary))
        if not self.factors.all():
            return _normal_condition(self.problem, l2 * self.factors) + offset
        p, s = self.problem, self.spectrum
        greatest = s[0] if self.kernel is None else self.scale
        orders = {"dual": np.count_nonzero(p.weights) - p.model["intercept"]}
        orders["primal"] = len(p.X.T) if self.kernel is None else np.inf
        return (greatest + l2) / (s[-1] * (orders.get(self.route, 0) <= len(s)) + l2) + offset

    def allowed(self, l2, condition=None):
        floor = PROMISE_FLOAT32 if self.problem.is_float32 else PROMISE
        return max(floor, SLACK * EPS * (condition or self.condition(l2)))

    def without(self, rows):
        return replace(self, problem=self.problem.without(rows))

    def solve(self, l2):
        p, l2 = self.problem, l2 * self.factors[:, None] if self.kernel is None else l2
        return reference.solve(p.X, p.Y, l2=l2, kernel=self.kernel, **p.model)

    def sizes(self, predictions):
        """For each target, the scale on which a prediction's error is measured."""
        Y, p = self.problem.Y, self.problem
        level = p.model["intercept"] * np.average(Y, axis=0, weights=p.weights)
        spread = np.maximum(_rms(Y - level), _rms(predictions - level))
        return np.maximum(spread, _rms(predictions) * (1e-2 if p.is_float32 else 1e-4)) + 1e-300

    def distance(self, ours, theirs, targets=slice(None)):
        return np.max((_rms(ours - theirs) / self.sizes(theirs))[targets])

    def judge(self, rng, fit, l2, targets=slice(None)):
        """Everything that a fit at this penalty holds and predicts."""
        p = self.problem
        if self.kernel is None:
            yield from linear_fit(rng, p, fit, l2 * self.factors, targets=targets)
            return
        X, given = p.new_rows(rng)
        ours = np.vstack([_table(fit.predict(p.given), len(p.X)), _at_new_rows(fit.predict, given)])
        X = np.vstack([p.X, _with_first(X)])
        yield (
            "predictions",
            self.distance(ours, self.solve(l2).predict(X), targets),
            self.allowed(l2),
        )
        if fit.dual_coef is None or isinstance(self.kernel, fr.Linear) or p.model["standardize"]:
            return  # K is then not the same matrix, to the last bit, on both sides
        a, cross = _table(fit.dual_coef, len(p.X)), reference.gram(self.kernel, X, p.X)
        sizes = np.full((len(X), 1), abs(cross).max()) * abs(a).sum(axis=0) + abs(fit.intercept)
        error = _worst(ours, cross @ a + fit.intercept, sizes)
        yield "sums in kernel predict", error, _rounding(p, KERNEL_ROUNDINGS)
        yield "residual", *self._residual(fit, l2, targets)

    def _residual(self, fit, l2, targets):
        p, rows = self.problem, self.problem.weights > 0
        M = self.K[np.ix_(rows, rows)] + np.diag(l2 / p.weights[rows])
        a, y = _table(fit.dual_coef, len(rows))[rows], p.Y[rows]
        sizes = np.sqrt(M.diagonal())[:, None]
        if "cholesky" not in fit.report.method:  # a rotation spreads its rounding over all rows
            sizes = np.sqrt((M.diagonal() * p.weights[rows]).max() / p.weights[rows, None])
        scale = abs(y) + abs(fit.intercept) + sizes * abs(sizes * a).sum(axis=0) + 1e-300
        # Cholesky's backward error is at most (3N + 1)·eps/2 here, and K's own values are rounded.
        return (abs(y - fit.intercept - M @ a) / scale)[:, targets].max(), (len(M) + 32) * EPS


def _rms(A):
    return linalg.norm(A, axis=0, check_finite=False) / len(A) ** 0.5


def _model(rng, notes, problem, kernel_chance, uneven=False):
    """A model, and the arguments that ask for it."""
    kernel = problems.kernel(rng, problem) if rng.random() < kernel_chance else None
    options = {"kernel": kernel, "route": _route(rng, notes, problem, kernel)} | problem.model
    if uneven and kernel is None and rng.random() < 0.6:
        options["penalty_factor"] = problems.factors(rng, len(problem.X.T))
        notes["least factor"] = f"{options['penalty_factor'].min():.0e}"
    notes["kernel"] = kernel
    return Model(problem, kernel, options.get("penalty_factor", np.ones(len(problem.X.T)))), options


def _penalties(rng, notes, model, least, size=None):
    l2s = model.scale * decades(rng, pick(rng, -3, least), 1, size)
    notes["least share"] = f"{np.min(l2s) / model.scale:.0e}"
    return l2s


def kernel_ridge(rng, notes):
    problem = _draw(rng, notes, MIXED)
    model, options = _model(rng, notes, problem, 1)
    l2 = _penalties(rng, notes, model, -10)
    fit = fr.solve(problem.given, problem.y, l2=l2, **options)
    notes["report"] = fit.report
    yield from model.judge(rng, fit, l2)


def _grid(rng, notes, model, least, *others):
    notes["grid"] = kind = pick(rng, "given", "given", "counted", *others)
    count = int(rng.integers(1, pick(rng, 6, 40, 110)))
    return {"given": _penalties(rng, notes, model, least, count), "counted": count}.get(kind)


def _grid_faults(asked, made):
    """A given grid is kept as it is; a made one falls, in even steps if it was counted."""
    if isinstance(asked, np.ndarray):
        return not np.array_equal(asked, made)
    steps = np.diff(np.log(made))
    even = asked is None or (len(made) == asked and np.allclose(steps, steps[:1]))
    return not (even and (steps < 0).all())


def ridge_path(rng, notes):
    problem = _draw(rng, notes, MIXED * 6 + ("large",), targets=TARGETS)
    model, options = _model(rng, notes, problem, 0.3 * (len(problem.X) < 400), uneven=True)
    grid = _grid(rng, notes, model, -24 if model.kernel is None and len(problem.X.T) < 15 else -10)
    path = fr.ridge_path(problem.given, problem.y, grid, **options)
    yield "grid", _grid_faults(grid, path.penalties), 0.5
    for k in {pick(rng, path.penalties.argmin(), len(path) - 1), rng.integers(len(path))}:
        fit, l2 = path[k], path.penalties[k]
        notes[f"report {k}"] = f"{l2 / model.scale:.0e}", fit.report
        fields = ("coef", "intercept", "dual_coef")
        tables = {name: getattr(path, f"{name}s") for name in fields}
        same = [
            np.array_equal(getattr(fit, n), t if t is None else t[k]) for n, t in tables.items()
        ]
        yield "tables", same.count(False), 0.5
        yield from model.judge(rng, fit, l2)


def _unspanned(model, l2):
    """An orthonormal basis of all that the penalised columns miss, at the rows that have weight."""
    p = model.problem
    if model.kernel is None:
        A, l2s = p.centred(p.X), l2 * model.factors * p.units
    else:
        s, U = linalg.eigh(p.centred(p.centred(model.K).T))
        A, l2s = U * np.sqrt(np.maximum(s, 0)), np.full(len(s), l2)
    roots = np.sqrt(p.weights)[:, None]
    A = np.block([[roots * p.model["intercept"], A], [0 * l2s[:, None], np.diag(np.sqrt(l2s))]])
    A = np.delete(A, np.flatnonzero(p.weights == 0), axis=0)[:, A.any(axis=0)]
    Q, R, _ = linalg.qr(A / linalg.norm(A, axis=0), pivoting=True)
    return Q[: np.count_nonzero(p.weights), np.count_nonzero(abs(R.diagonal()) > 1e-14) :]


def _leave_one_out(model, l2):
    """Held-out predictions and their condition: residuals over 1 − leverage, as plain sums."""
    p, rest = model.problem, _unspanned(model, l2)
    roots, rows = np.sqrt(p.weights)[:, None], np.flatnonzero(p.weights)
    room = (rest**2).sum(axis=1, keepdims=True)
    predictions = p.Y.copy() if p.weights.all() else model.solve(l2).predict(p.X)
    predictions[rows] = p.Y[rows] - rest @ (rest.T @ p.centred(p.Y)[rows]) / room / roots[rows]
    # The fit that misses the most is the one without the row of the greatest leverage.
    return predictions, max(model.condition(l2), model.without(rows[room.argmin()]).condition(l2))


def _k_fold(trained, folds, l2):
    """Held-out predictions and their condition, by refits."""
    predictions = np.empty_like(trained[0].problem.Y)
    for model, test in zip(trained, folds, strict=True):
        predictions[test] = model.solve(l2).predict(model.problem.X[test])
    return predictions, max(model.condition(l2) for model in trained)


def _curves(problem, predictions, folds, pooled):
    """The errors by fold, their mean and its standard error, as in glmnet."""
    squares = problem.weights[:, None] * (problem.Y - predictions) ** 2
    squares = squares.mean(axis=1, keepdims=True) if pooled else squares
    weights = np.array([problem.weights[test].sum() for test in folds])
    by_fold = np.array([squares[test].sum(axis=0) for test in folds]) / weights[:, None]
    mean = np.average(by_fold, axis=0, weights=weights)
    spread = np.average((by_fold - mean) ** 2, axis=0, weights=weights)
    return by_fold, mean, np.sqrt(spread / (len(folds) - 1))


def _folds(rng, notes, problem):
    """The arguments for some way of splitting, and the rows that each fold tests."""
    rows, count = np.arange(len(problem.X)), int(rng.integers(2, 6))
    notes["cv"] = kind = pick(rng, None, None, None, count, count, "pairs", "groups")
    folds = np.array_split(rows if kind == count else rng.permutation(rows), count)
    if kind is None or not all(problem.weights[test].any() for test in folds):
        notes["cv"] = None
        return {}, np.flatnonzero(problem.weights)[:, None]
    if kind == "groups":
        return {"groups": sum(k * np.isin(rows, test) for k, test in enumerate(folds))}, folds
    if kind == count:
        return {"cv": count, "shuffle": False}, folds
    return {"cv": [(np.delete(rows, t), t) for t in folds]}, folds


def _choice_faults(result, rule):
    """How many penalties are not the largest within the rule's margin, give or take a tie."""
    errors, std_errors = (
        _table(A, len(result.penalties)) for A in (result.errors, result.std_errors)
    )
    best = errors.argmin(axis=0), range(len(errors.T))
    bar = errors[best] + (rule == "1se") * std_errors[best]
    least, most = (
        np.where(errors <= bar * tie, result.penalties[:, None], 0).max(axis=0)
        for tie in (1, 1 + 1e-12)
    )
    return np.count_nonzero(~((least <= result.penalty) & (result.penalty <= most)))


def ridge_cv(rng, notes):
    sizes = ("small", "small", "ordinary", "ordinary", "borderline")
    while np.count_nonzero((p := _draw(rng, notes, sizes, 6, targets=TARGETS)).weights) < 4:
        pass
    model, options = _model(rng, notes, p, 0.35 * (len(p.X) <= 160), uneven=True)
    splitting, folds = _folds(rng, notes, p)
    grid, pooled = _grid(rng, notes, model, -9, "automatic"), rng.random() < 0.6
    notes["rule"] = rule = pick(rng, "min", "min", "1se")
    options |= splitting | {"per_target": not pooled}
    try:
        result = fr.ridge_cv(p.given, p.y, grid, rule=rule, **options)
    except ValueError as error:  # right only if some row has a leverage of 1
        if "alone determines" not in str(error):
            raise
        yield "refusal", linalg.norm(_unspanned(model, model.scale), axis=1).min(), 1e-10
        return
    yield "grid", _grid_faults(grid, result.penalties), 0.5
    yield "choice", _choice_faults(result, rule), 0.5
    l2s, penalty = result.penalties, np.broadcast_to(result.penalty, len(p.Y.T))
    chosen = pick(rng, *penalty)
    notes["chosen share"] = f"{chosen / model.scale:.0e}"
    yield from model.judge(rng, result.fit, chosen, penalty == chosen)

    model.route = result.fit.route
    trained = [model.without(test) for test in folds] if splitting else []
    held_out = partial(_k_fold, trained, folds) if splitting else partial(_leave_one_out, model)
    for k in {np.flatnonzero(l2s == chosen)[0], rng.integers(len(l2s))}:
        theirs, condition = held_out(l2s[k])
        allowed, sizes = model.allowed(l2s[k], condition), model.sizes(theirs)
        if l2s[k] == chosen:
            ours = _table(result.held_out, len(theirs))
            yield "held_out", model.distance(ours, theirs, penalty == chosen), allowed
        by_fold, mean, std = _curves(p, theirs, folds, pooled)
        # All are compared in the units of y. A standard error is small by cancellation.
        pairs = {"errors": (result.errors[k], mean)}
        pairs["std_errors"] = np.hypot(result.std_errors[k], mean), np.hypot(std, mean)
        if splitting:
            pairs["fold_errors"] = _table(result.fold_errors[k], len(folds)), by_fold
        for name, (ours, theirs) in pairs.items():
            size = np.maximum(sizes.max() if pooled else sizes, theirs**0.5)
            yield name, np.max(abs(ours**0.5 - theirs**0.5) / size), allowed
    if grid is None:
        dense = fr.ridge_cv(p.given, p.y, model.scale * np.geomspace(1e2, 1e-5, 50), **options)
        excess = result.errors.min(axis=0) ** 0.5 - 1.01 * dense.errors.min(axis=0) ** 0.5
        yield "search", max(np.max(excess / sizes.max()), 0), SIX_DIGITS


def posterior(rng, notes):
    p = _draw(rng, notes, MIXED, 6, targets=(None,))
    model, options = _model(rng, notes, p, 0.6)
    l2 = _penalties(rng, notes, model, -7)
    noise = (p.centred(p.y).std() or 1.0) * decades(rng, -2, 0)
    scales = {"noise_std": noise, "prior_std": noise / l2**0.5}
    ours = fr.posterior(p.given, p.y, **scales, **options)
    theirs = reference.posterior(p.X, p.y, kernel=model.kernel, **scales, **p.model)
    notes["report"] = ours.report
    yield from model.judge(rng, ours.fit, l2)
    # A variance is what is left of the prior's, however well the rows determine the mean.
    allowed = model.allowed(l2, max(model.condition(l2), model.scale / l2))
    size = len(p.X) + abs(theirs.log_evidence)
    yield "evidence", relative(ours.log_evidence, theirs.log_evidence, size), allowed
    (X, given), noisy = p.new_rows(rng), {"include_noise": bool(rng.integers(2))}
    floor, expected = noise**2 / p.weights.max(), theirs.predict_cov(X, **noisy)
    variances = _at_new_rows(partial(ours.predict_std, **noisy), given).astype(float) ** 2
    diagonal = _with_first(expected.diagonal()[:, None])
    yield "variances", relative(variances, diagonal, diagonal + floor), allowed
    yield (
        "covariances",
        relative(ours.predict_cov(given, **noisy), expected, abs(expected) + floor),
        allowed,
    )
    if rng.random() < 0.25 and np.count_nonzero(p.weights) > 2:
        learnt = fr.posterior(p.given, p.y, **options)
        shortfall = max(theirs.log_evidence - learnt.log_evidence, 0) / size
        yield "learnt evidence", shortfall, max(allowed, SIX_DIGITS)
        l2 = (learnt.noise_std / learnt.prior_std) ** 2
        if l2 > 1e-9 * model.scale:
            yield from model.judge(rng, learnt._held(0).fit, l2)
    if model.kernel is None:
        yield "coefficient deviations", np.abs(ours.coef_std / theirs.coef_std - 1).max(), allowed


# Each is called as often as it is listed.
def raw_table(rng, notes):
    """One of the calls of the sweep over real tables, judged as it is there."""
    notes["design"], X, y = problems.raw_table(rng)
    notes["shape"] = X.shape
    found = real.examine(X, y, [pick(rng, *real.CALLS)])
    yield from (sizes for sizes in found if sizes[0] != "lasso_cv: search")  # it promises only 99%


JUDGES = [ridge, ridge, ridge_cv, ridge, kernel_ridge, lasso, kernel_matrix, lasso]
JUDGES += [ridge_path, ridge_cv, posterior, moments, raw_table]
