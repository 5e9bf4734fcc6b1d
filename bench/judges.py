"""Each judge draws a problem, makes one public call, and yields (what, error, allowed)."""

import numpy as np
from scipy import linalg

import fastridge as fr
from bench import exact, problems
from bench.problems import decades, pick
from fastridge import reference

EPS = np.finfo(float).eps
PROMISE, PROMISE_FLOAT32, SIX_DIGITS, GAP = 1e-10, 1e-4, 1e-6, 1e-8
# Another solver's rounding error is one draw from a distribution. To be no worse than that
# solver is to be within this factor of the worst of a few draws.
LUCK, DRAWS = 4, 6
EXACT_COLUMNS = 70  # the most that mpmath is asked to solve for
HARSHNESS = {"small": 12, "medium": 3, "large": 1.5}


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


def coefficients(problem, fit, l2, promise=PROMISE):
    """The promise for ridge, on the last target: 1e-10, or else as good as Householder QR."""
    X, y = problem.X, problem.y.reshape(len(problem.X), -1)[:, -1]
    coef, intercept = fit.coef.reshape(len(l2), -1)[:, -1], np.ravel(fit.intercept)[-1]
    norms = linalg.norm(problem.centred(X), axis=0)
    allowed = max(promise, PROMISE_FLOAT32 * problem.is_float32)
    expected, against = reference.solve(X, y, l2=l2, **problem.model).coef, "SciPy"

    def error(answer):
        return relative(norms * answer, norms * expected)

    hard = len(l2) < 15 and (fit.report.condition or 1) > 1e12
    if (hard or error(coef) > allowed / 2) and len(l2) <= EXACT_COLUMNS:
        expected, against = exact.ridge(X, y, l2, **problem.model)[0], "mpmath"
    if error(coef) > allowed:
        allowed = max(allowed, LUCK * max(map(error, _householder(problem, y, l2))))
    yield f"coefficients against {against}", error(coef), allowed

    # Whatever the coefficients, the intercept has to leave a residual whose mean is 0.
    x_size, y_size = (np.average(abs(A), axis=0, weights=problem.weights) for A in (X, y))
    mean = np.average(y - X @ coef, weights=problem.weights) * problem.model["intercept"]
    yield "intercept", relative(intercept, mean, y_size + x_size @ abs(coef)), allowed


def ridge(rng, notes):
    problem = _draw(rng, notes)
    D, route = len(problem.X.T), _route(rng, notes, problem)
    l2 = problems.factors(rng, D) * _l2(rng, problem) * (rng.random() < 0.75 or D > 70)
    notes["l2"] = f"{l2.min():.0e} to {l2.max():.0e}"
    given = float(l2[0]) if np.ptp(l2) == 0 else l2[:, None]
    fit = fr.solve(problem.given, problem.y, l2=given, route=route, **problem.model)
    notes["report"] = fit.report
    yield from coefficients(problem, fit, l2)


def ridge_path(rng, notes):
    problem = _draw(rng, notes)
    factors, route = problems.factors(rng, len(problem.X.T)), _route(rng, notes, problem)
    l2s = [_l2(rng, problem) for _ in range(3)]
    options = {"penalty_factor": factors, "route": route}
    fit = fr.ridge_path(problem.given, problem.y, l2s, **options, **problem.model)[1]
    notes["report"] = fit.report
    yield from coefficients(problem, fit, l2s[1] * factors)


def moments(rng, notes):
    problem = _draw(rng, notes, ("small", "small", "medium"))
    N, D = problem.X.shape
    l2, parts = problems.factors(rng, D) * _l2(rng, problem), [fr.Moments(), fr.Moments()]
    for rows in np.split(np.arange(N), np.sort(rng.integers(0, N + 1, 3))):
        pick(rng, *parts).update(problem.given[rows], problem.y[rows], problem.weights[rows])
    options = {name: problem.model[name] for name in ("intercept", "standardize")}
    try:
        fit = (parts[0] + parts[1]).solve(l2=l2[:, None], **options)
    except np.linalg.LinAlgError:  # it may refuse, but only what is ill-conditioned
        A = np.vstack([problem.centred(problem.X), np.diag(np.sqrt(l2 * problem.units))])
        A = A[:, A.any(axis=0)]
        yield "refusal", np.linalg.cond(A / linalg.norm(A, axis=0)) ** -2, 1e-7
        return
    yield from coefficients(problem, fit, l2, SIX_DIGITS)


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


def _kernel_model(rng, notes, problem, least=-10):
    """A kernel, an l2 for it, and the condition of K + l2/weights at worst."""
    notes["kernel"] = kernel = problems.kernel(rng, problem)
    X = problem.X / np.sqrt(problem.units)
    if problem.model["standardize"] and problem.model["intercept"]:
        X = problem.X - problem.X[problem.weights.argmax()]
        X = (X - np.average(X, axis=0, weights=problem.weights)) / np.sqrt(problem.units)
    K, share = reference.gram(kernel, X), decades(rng, least, 0)
    notes["share"] = f"{share:.0e}"
    condition = 1 + 1 / share + isinstance(kernel, fr.Linear) * _offset(problem)
    return kernel, K, share * (K.diagonal() @ problem.weights or 1.0), condition


def _predictions(problem, ours, theirs, condition):
    """Rounding K moves any solver's predictions by eps·condition."""
    y = problem.y.reshape(len(problem.X), -1)
    spread = linalg.norm(y - problem.model["intercept"] * y.mean(axis=0))
    size = max(spread, linalg.norm(theirs) * (1e-2 if problem.is_float32 else 1e-4))
    allowed = max(PROMISE, 100 * EPS * condition, PROMISE_FLOAT32 * problem.is_float32)
    return relative(ours, theirs, size), allowed


def kernel_ridge(rng, notes):
    problem = _draw(rng, notes, ("small", "small", "medium"))
    kernel, K, l2, condition = _kernel_model(rng, notes, problem)
    model = {"kernel": kernel, "l2": l2} | problem.model
    fit = fr.solve(problem.given, problem.y, route=_route(rng, notes, problem, kernel), **model)
    expected = reference.solve(problem.X, problem.y, **model)
    notes["report"] = fit.report
    ours, theirs = fit.predict(problem.given), expected.predict(problem.X)
    yield "predictions", *_predictions(problem, ours, theirs, condition)
    if fit.dual_coef is None or isinstance(kernel, fr.Linear) or problem.model["standardize"]:
        return  # K is then not the same matrix, to the last bit, on both sides
    rows = problem.weights > 0
    M = K[np.ix_(rows, rows)] + np.diag(l2 / problem.weights[rows])
    a, y = fit.dual_coef[rows].reshape(len(M), -1), problem.y[rows].reshape(len(M), -1)
    sizes = np.sqrt(M.diagonal())[:, None]
    scale = abs(y) + abs(fit.intercept) + sizes * abs(sizes * a).sum(axis=0) + 1e-300
    # Cholesky's backward error is at most (3N + 1)·eps/2 here, and K's own values are rounded.
    yield "residual", (abs(y - fit.intercept - M @ a) / scale).max(), (len(M) + 32) * EPS


def _either_model(rng, notes, problem):
    """Ridge or kernel ridge, held to a condition at which a refit in float64 is an oracle."""
    if rng.random() < 0.5:
        kernel, _, l2, condition = _kernel_model(rng, notes, problem, -7)
        return kernel, l2, condition
    share = decades(rng, -7, 0)
    notes["share"] = f"{share:.0e}"
    return (
        None,
        share * problems.penalty_scale(problem),
        len(problem.X.T) / share + _offset(problem),
    )


def ridge_cv(rng, notes):
    problem = _draw(rng, notes, ("small",), 6)
    while np.count_nonzero(problem.weights) < 4:
        problem = _draw(rng, notes, ("small",), 6)
    X, y, N = problem.X, problem.y, len(problem.X)
    cv = notes["cv"] = pick(rng, None, 2, 3) if problem.weights.all() else None
    problem.model["standardize"] &= cv is not None  # leave-one-out scales once, unlike a refit
    kernel, l2, condition = _either_model(rng, notes, problem)
    model, route = {"kernel": kernel} | problem.model, _route(rng, notes, problem, kernel)
    selection = fr.ridge_cv(problem.given, y, [l2], cv=cv, route=route, **model)
    ours, theirs = np.zeros_like(y), np.zeros_like(y)
    folds = np.array_split(np.arange(N), cv or N)
    for test in (folds[k] for k in rng.permutation(len(folds))[:4]):
        model["weights"] = problem.weights * ~np.isin(np.arange(N), test)
        ours[test] = selection.held_out[test]
        theirs[test] = reference.solve(X, y, l2=l2, **model).predict(X[test])
    error, allowed = _predictions(problem, ours, theirs, condition)
    yield "held-out predictions", error / max(1, relative(theirs, 0, y)), allowed


def posterior(rng, notes):
    problem = _draw(rng, notes, ("small", "small", "medium"), 6, targets=(None,))
    kernel, l2, condition = _either_model(rng, notes, problem)
    noise = (problem.centred(problem.y).std() or 1.0) * decades(rng, -2, 0)
    model = {"kernel": kernel, "noise_std": noise, "prior_std": noise / l2**0.5} | problem.model
    ours = fr.posterior(
        problem.given, problem.y, route=_route(rng, notes, problem, kernel), **model
    )
    theirs = reference.posterior(problem.X, problem.y, **model)
    notes["report"] = ours.report
    means = ours.predict(problem.given), theirs.predict(problem.X)
    error, allowed = _predictions(problem, *means, condition)
    yield "mean", error, allowed
    size = len(problem.X) + abs(theirs.log_evidence)
    yield "evidence", relative(ours.log_evidence, theirs.log_evidence, size), allowed
    variances = [
        p.predict_std(X, include_noise=False).astype(float) ** 2 + noise**2 / problem.weights.max()
        for p, X in ((ours, problem.given), (theirs, problem.X))
    ]
    yield "variances", relative(*variances), allowed
    if kernel is None:
        yield "coefficient deviations", np.abs(ours.coef_std / theirs.coef_std - 1).max(), allowed
        yield from coefficients(problem, ours, np.full(len(ours.coef), l2))


# Each is called as often as it is listed.
JUDGES = [ridge] * 4 + [kernel_ridge, lasso] * 2 + [ridge_path, ridge_cv, posterior, moments]
