"""The steps that `posterior` and `Moments.posterior` share: reading a prior, and inferring."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._data import arguments
from .._data.arguments import NUMBER, check_sign, per_feature
from .._data.arrays import LARGEST, read_floats
from .._data.dataset import Dataset
from .._data.labels import read_feature_groups
from .._data.memory import require_memory
from .._errors import NotPositiveDefiniteError
from .._plan.bayes import BayesPlan
from .._problem import Problem
from .._progress import track
from .._results.fit import Fit, make_fit
from .._results.posterior import Posterior
from .._solvers.bayes import open_scales
from .._solvers.bayes.covariance import Covariance, FeatureCovariance
from .._solvers.bayes.evidence import LEARNT, Peak, Variances
from .._solvers.bayes.infer import Inference
from .._solvers.bayes.leave_one_out import Batch, checksum_of
from .._solvers.bayes.mixture import Mixture
from .._solvers.bayes.relevance import learn_variances
from .._solvers.ridge.kernel import Singular, not_positive_definite, round_up
from .._solvers.solution import EPS, Solution, joined
from .._typing import Array
from ..kernels._bounds import Bounded
from .groups import components_of, with_variances
from .ridge import with_dual_coef

MAX_REMOTENESS, MAX_MOVES = 7.0, 3  # in log l2, of a mixture from its factor; and new factors
ROUNDING_MARGIN = 1e3


class Model(NamedTuple):
    """A checked prior and noise. A scale is None where it is to be learnt."""

    stds: Array | None  # (1 or D, T)
    noise_stds: Array | None  # (T,)
    mean: Array | None  # (D,)
    errors: Array | None = None  # (N, T): the squares of y_std
    names: tuple[str, ...] = ()  # of the kernel's parameters to learn
    restarts: int = 0
    codes: Array | None = None  # (D,): each feature's group, if each is to learn a prior


def read_model(
    data: Dataset, kernel: Any, prior_std: Any, noise_std: Any, prior_mean: Any, groups: Any
) -> Model:
    for name, value in ("prior_std", prior_std), ("noise_std", noise_std):
        if isinstance(value, Bounded) and value.low < value.high:
            raise TypeError(f"between is for a kernel's parameters. Give {name}, or leave it None.")
    stds = None if prior_std is None else _read_stds(prior_std, data, kernel is None)
    noise_stds = None if noise_std is None else _per_target(noise_std, "noise_std", data.T)
    for name, values in ("prior_std", stds), ("noise_std", noise_stds):
        for value in [] if values is None else set(values.ravel().tolist()):
            if 0 < value < 1 / LARGEST or LARGEST < value < np.inf:
                raise ValueError(f"{name} has {value:g}, whose square is out of range")
    model = Model(stds, noise_stds, _read_mean(prior_mean, data, kernel))
    if groups is None:
        return model
    if stds is not None or (noise_stds is not None and not noise_stds.all()):
        raise ValueError(
            "feature_groups learns the priors beside some noise, so it cannot go with prior_std or "
            "noise_std=0. For columns with a flat prior, use trend."
        )
    return model._replace(codes=read_feature_groups(groups, data.D, data.names))


def _per_target(value: Any, name: str, T: int, zero: bool = True) -> Array:
    if isinstance(value, NUMBER) or (T == 1 and not np.ndim(value)):
        return np.full(T, arguments.number(value, name, zero=zero))
    values = check_sign(read_floats(value, name), name, zero=zero)
    if values.shape not in ((), (T,), (1, T)):
        raise ValueError(
            f"{name} must be one number or one per target, but has shape {values.shape}"
        )
    return np.full(T, values.ravel())


def _read_stds(prior_std: Any, data: Dataset, is_linear: bool) -> Array:
    if not is_linear:
        return _per_target(prior_std, "prior_std", data.T, zero=False)[None]
    if not data.one_target and np.shape(prior_std) == (data.T,) != (data.D,):
        prior_std = np.reshape(prior_std, (1, -1))
    stds = arguments.penalty(prior_std, "prior_std", data.D, data.T, data.names, is_std=True)
    return stds.repeat(data.T // stds.shape[1], axis=1)


def _read_mean(prior_mean: Any, data: Dataset, kernel: Any) -> Array | None:
    if isinstance(prior_mean, NUMBER) and not prior_mean:
        return None
    mean = per_feature(prior_mean, "prior_mean", data.D, data.names)
    if not np.isfinite(mean).all():
        raise ValueError("prior_mean must be finite")
    if kernel is not None and mean.any():
        raise ValueError("prior_mean is for coefficients; with a kernel, subtract the mean from y")
    return mean if mean.any() else None


class _Target(NamedTuple):
    peak: Solution
    mean: Solution
    covariance: Covariance
    mixture: Mixture | None
    prior: float  # variances
    noise: float
    evidence: float
    route: str


def infer(plan: BayesPlan, model: Model) -> Posterior:
    original = plan.problem
    if model.mean is not None:  # then it is the departure from that mean which is inferred
        start = (model.mean / np.sqrt(original.units))[:, None]
        departure, levels = original.less(start)
        plan = plan.with_problem(departure)
    T = original.data.T
    peaks = None
    if model.names:
        given = [_with_prior(plan, model, t)[1] for t in range(T)]
        kernel, peaks = plan.learn_kernel(given, model.errors, model.names, model.restarts)
        plan = plan.with_problem(plan.problem.with_kernel(kernel))
    if model.codes is None:
        targets, relative = _infer_targets(plan, peaks, model), None
    else:
        targets, relative = _infer_groups(plan, model, model.codes)
    if len({target.route for target in targets}) > 1 and not original.is_linear:
        targets = _infer_targets(BayesPlan(plan.problem, "primal"), peaks, model)  # for one basis

    def wrap(solutions: list[Solution]) -> Fit:
        W, b, report, A = joined(solutions)
        if model.mean is not None:
            W, b = W + start, b - levels
        return make_fit(plan.problem, Solution(W, b, report, A), targets[0].route)

    at_peaks, means, covariances, mixtures, *numbers, _ = zip(*targets, strict=True)
    is_mixed = any(mixture and mixture.directions for mixture in mixtures)
    scales, noise_stds, evidences = np.sqrt(numbers[0]), np.sqrt(numbers[1]), np.array(numbers[2])
    stds = scales if model.stds is None else model.stds[0] if len(model.stds) == 1 else model.stds
    stds = stds if relative is None else relative * scales
    values: list[Any] = [covariances, scales, stds, noise_stds, evidences]
    if original.data.one_target:
        values = [covariances[0], *(v[..., 0] if v.ndim > 1 else v.item() for v in values[1:])]
    fields = [*values[:-1], plan.problem.kernel, values[-1]]
    result = Posterior(wrap(list(means)), *fields)
    result._mixtures = mixtures if any(mixtures) else None
    result._peak = wrap(list(at_peaks)) if is_mixed else None
    result._batches = _batches(original, plan.problem, model, covariances)
    return result


def _with_prior(plan: BayesPlan, model: Model, target: int | None) -> tuple[BayesPlan, Variances]:
    """The plan for one target, or for all if they are alike, and the variances as given."""
    plan, t = plan if target is None else plan.for_target(target), target or 0
    problem, stds = plan.problem, None if model.stds is None else model.stds[:, t]
    prior = LEARNT if stds is None else float(stds[0]) ** 2
    if stds is not None and (len(stds) > 1 or prior == np.inf):
        # A prior that differs by feature is a penalty factor on a prior variance of 1.
        prior, problem = 1.0, problem.with_factors(stds**-2.0)
    noise = LEARNT if model.noise_stds is None else float(model.noise_stds[t]) ** 2
    degrees = problem.count - problem.count_free()
    if degrees < 1 and (model.names or LEARNT in (prior, noise)):
        raise ValueError(
            f"{problem.count} rows are too few to learn from; give prior_std and noise_std"
        )
    plan = plan if problem is plan.problem else plan.with_problem(problem)
    return plan, Variances(prior, noise, degrees)


def _infer_targets(whole: BayesPlan, peaks: list[Peak] | None, model: Model) -> list[_Target]:
    whole.share_products()
    T, (first, given) = whole.problem.data.T, _with_prior(whole, model, 0)
    plans: Iterable[Any] = chain(
        [(first, given)], (_with_prior(whole, model, t) for t in range(1, T))
    )
    scales = model.stds, model.noise_stds, model.errors
    are_alike = all(part is None or (part == part[..., :1]).all() for part in scales)
    if T > 1 and are_alike and LEARNT not in given[:2] and peaks is None:  # one factor serves all
        plans = [_with_prior(whole, model, None)]
    found: list[_Target] = []
    for t, (plan, given) in enumerate(plans):
        errors = plan.errors_of(model.errors, t)
        peak = peaks[t] if peaks else plan.learn_scales(given, errors)
        found += _at_peak(plan, given, peak, errors)
        if len(found) == 1 < T:
            size = 8.0 * T * plan.order * (plan.order + 2 * found[0].covariance.width)
            require_memory(size, "A factor for each target", "Give both scales, or fewer targets.")
    return found


def _infer_groups(whole: BayesPlan, model: Model, codes: Array) -> tuple[list[_Target], Array]:
    """With each feature's prior deviation (D, T), as a multiple of its target's scale."""
    if model.errors is not None:
        raise ValueError("feature_groups cannot go with y_std; give weights instead")
    parts, found, relative = components_of(whole, codes), [], []
    for t in track(range(whole.problem.data.T), whole.problem.data.T, "targets"):
        plan, given = _with_prior(whole, model, t)
        best = learn_variances(parts, t, given.noise, given.degrees)
        ending = best.converged, ("noise_std",) * best.is_capped, best.is_capped
        peak = Peak(1.0, given.noise, best.curvature, *ending)
        plan = with_variances(whole, parts, best.variances, plan.problem)
        found += _at_peak(plan, given, peak, None)
        relative.append(np.append(best.variances, np.inf)[parts.codes] ** 0.5)
    return found, np.transpose(relative)


def _at_peak(
    plan: BayesPlan, given: Variances, peak: Peak, errors: Array | None, retreats: int = MAX_MOVES
) -> list[_Target]:
    l2, own_share = peak.l2, 1.0
    if given.noise != LEARNT and abs(peak.noise - given.noise) > 1e-9 * peak.noise:
        given = given._replace(noise=peak.noise)  # raised, to what can be factored
    held, open_ = given, given
    if errors is not None:
        plan, unit = plan.with_noise(peak.noise, errors)
        prior = given.prior if peak.prior == LEARNT else peak.prior
        l2, own_share, held = unit / prior, peak.noise / unit, Variances(prior, unit, given.degrees)
        # The doubt about a noise is carried as doubt about all of it, where it is most of it.
        open_ = given if given.noise == LEARNT and own_share > 0.5 else given._replace(noise=unit)
    elif given.noise != LEARNT and given.prior != LEARNT:
        l2 = given.noise / given.prior
    try:
        outcome = plan.posterior(l2)
    except Singular as error:
        # A peak may lie at the very edge of what can be factored, where rounding decides.
        if retreats and l2 and errors is None and LEARNT in given[:2]:
            return _at_peak(plan, given, peak._replace(l2=1.5 * l2), None, retreats - 1)
        raise _too_little_noise(error, plan, held, l2) from None
    inference, route = outcome.result, outcome.method.route or plan.route
    report = outcome.stamped(inference.solution.report)
    report = report._replace(converged=peak.converged, at_bounds=peak.at_bounds)
    solution = with_dual_coef(plan.problem, inference.solution, route, l2)._replace(report=report)
    factors, targets = plan.problem.penalty_factor, []
    is_flat = factors is not None and not factors.any()
    for t in range(plan.problem.data.T):
        prior, evidence = inference.evidence(t, held, l2)
        noise = own_share * (l2 * prior if held.noise == LEARNT else held.noise)
        at_peak = solution if plan.problem.data.T == 1 else solution.target(t)
        mean, mixture = at_peak, None
        if LEARNT in open_[:2] and not is_flat and plan.integrates(peak._replace(l2=l2)):
            mean, mixture = _integrated(plan, inference, open_, l2, peak, at_peak)
        if mixture:
            mixture.noises *= own_share
        elif (open_.prior == LEARNT or is_flat) and open_.noise <= 0:  # one factor scales all
            mixture = Mixture.single(inference.covariance, prior, noise, given.degrees)
        targets.append(
            _Target(at_peak, mean, inference.covariance, mixture, prior, noise, evidence, route)
        )
    return targets


def _integrated(
    plan: BayesPlan,
    inference: Inference,
    given: Variances,
    l2: float,
    peak: Peak,
    at_peak: Solution,
) -> tuple[Solution, Mixture | None]:
    """The mean and the mixture over l2, from a factor that is near its centre."""
    if EPS * (at_peak.report.condition or 1.0) > 1:
        return at_peak, None
    spread, floor = plan.problem.target_variances()[0], l2 * peak.is_least
    kind = type(inference.covariance)
    for moves in range(MAX_MOVES + 1):
        # The weakest directions are known to ε·condition, and a much lower l2 would fit the errors.
        rounding = EPS * (inference.solution.report.condition or 1.0)
        least = (1 - 1e-9) * max(floor, l2 * min(1.0, ROUNDING_MARGIN * rounding))
        found = open_scales.integrate(inference, 0, l2, given, spread, least) if spread else None
        if found is None:
            return at_peak, None
        mixture, remoteness = found
        if abs(remoteness) < MAX_REMOTENESS or moves == MAX_MOVES:
            break
        try:
            nearer = plan.posterior(l2 * np.exp(remoteness)).result
        except np.linalg.LinAlgError:
            break
        if type(nearer.covariance) is not kind and not plan.problem.is_linear:
            break  # it has another basis
        inference, l2 = nearer, l2 * np.exp(remoteness)
    (W, b, *_), directions = inference.solution, mixture.directions
    assert directions
    W = W + (directions.loadings @ mixture.moves[0])[:, None]
    is_dual = at_peak.dual_coef is not None and not plan.problem.is_linear
    A = plan.problem.on_all_rows(W[: plan.problem.count]) if is_dual else None
    return Solution(W, b + directions.levels @ mixture.moves[0], at_peak.report, A), mixture


def _batches(original: Problem, problem: Problem, model: Model, covariances: Any) -> Any:
    """What `leave_one_out` needs of the rows. Those in feature space are not copied."""
    data = original.data
    if not data.N:
        return None
    if any(isinstance(covariance, FeatureCovariance) for covariance in covariances):
        checksum = checksum_of((original if model.mean is not None else problem).moments)
        return (Batch(data.Y, data.weights, model.errors, data.X, checksum),)
    weights = None if data.weights is None else data.weights.copy()
    return (Batch(np.array(data.Y, np.float64), weights, model.errors),)


def _too_little_noise(
    error: Singular, plan: BayesPlan, variances: Variances, l2: float
) -> Exception:
    data = plan.problem.data
    heaviest = 1.0 if data.weights is None else float(data.weights.max())
    row = int(plan.problem.rows[error.pivot]) if data.N else 0
    if l2 >= error.enough * heaviest:  # then more noise is no cure
        return not_positive_definite(l2, 0.0, row)
    variance = variances.prior if variances.prior > 0 else plan.problem.target_variances()[0] or 1.0
    enough = round_up((error.enough * heaviest * variance) ** 0.5)
    cause = "The rows' covariance is singular, as it is when rows repeat or outnumber the features"
    if plan.route == "primal":  # whose precision matrix would be infinite
        cause = 'Only route="dual" can interpolate, and the primal route needs some noise'
    return NotPositiveDefiniteError(f"{cause}: noise_std={enough:g} or more will work.", row)
