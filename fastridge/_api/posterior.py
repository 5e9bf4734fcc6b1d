"""`posterior`: the Bayesian reading of ridge and kernel ridge."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import _progress as bars
from .._check.compare import check_posterior
from .._data.arguments import NUMBER, check_sign, flag, number, per_feature
from .._data.arrays import LARGEST, read_floats
from .._data.blocks import map_rows
from .._data.dataset import Dataset, read_dataset
from .._data.products import times
from .._data.scaling import column_statistics
from .._engine.ridge.evidence import LEARNT, Variances, log_evidence, prior_variance
from .._engine.runtime.views import Array
from .._errors import NotPositiveDefiniteError
from .._problem import Space
from .._results.posterior import Posterior
from .._solvers.bayes.evidence import learn_l2, settled_l2
from .._solvers.bayes.infer import condition
from .._solvers.bayes.optimize import learn_kernel as learn
from .._solvers.ridge.kernel import Singular
from ..kernels import Kernel, Linear, Polynomial
from .ridge import can_turn_primal, make_space, not_positive_definite, round_up, wrap

SPECTRUM_ROWS = 4000  # beyond this, a few Cholesky factors cost less than an eigendecomposition


def _scale_pair(scale: Any, name: str, noise_std: Any) -> tuple[Array, Array]:
    scale = check_sign(read_floats(scale, name), name, zero=False, infinity=True)
    return scale, check_sign(read_floats(noise_std, "noise_std"), "noise_std")


def l2_from_prior(prior_std: Any, noise_std: Any) -> Any:
    """The `l2` of a prior N(0, prior_std²) under noise N(0, noise_std²), for each value given."""
    prior, noise = _scale_pair(prior_std, "prior_std", noise_std)
    return (noise / prior) ** 2


def l1_from_prior(scale: Any, noise_std: Any) -> Any:
    """The `l1` of a Laplace prior ∝ exp(−|w|/scale) under noise N(0, noise_std²)."""
    prior, noise = _scale_pair(scale, "scale", noise_std)
    return 2 * noise**2 / prior


def posterior(
    X: Any,
    y: Any,
    *,
    prior_std: Any = None,
    noise_std: float | None = None,
    prior_mean: Any = 0,
    kernel: Any = None,
    learn_kernel: Any = False,
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    route: str = "auto",
    check: bool = False,
    progress: bool = True,
) -> Posterior:
    """Bayesian linear regression or, with a kernel, a Gaussian process, for one target.

    Args:
        prior_std, prior_mean: of each coefficient, as one number or one per feature; an infinite
            `prior_std` is flat. With a kernel, the prior covariance is prior_std²·k.
        noise_std: row n's noise variance is noise_std²/weights[n].
            A scale that is left as None is learnt, by maximising the evidence.
        learn_kernel: True to learn the kernel's parameters too, or the names of some of them.

    The other arguments are those of `solve`. The intercept has a flat prior.
    """
    data = read_dataset(X, y, weights)
    if data.T > 1:
        raise ValueError(f"posterior takes one target, but y has {data.T} columns")
    data.one_target = True
    spread = _read_spread(prior_std, data, kernel)
    mean = _read_mean(prior_mean, data, kernel)
    noise_std = None if noise_std is None else number(noise_std, "noise_std")
    _check_squares(prior_std=spread, noise_std=noise_std)
    noise = LEARNT if noise_std is None else noise_std**2
    finite = kernel is None or isinstance(kernel, (Polynomial, Linear))
    if noise == 0 and finite and route == "auto":
        route = "dual"  # interpolation is a statement about the rows
    # A prior that differs by feature is a penalty factor on a prior variance of 1.
    even = spread is None or (isinstance(spread, float) and spread < np.inf)
    space = make_space(data, kernel, None if even else spread**-2.0, intercept, standardize, route)
    names = _learnt_names(learn_kernel, kernel)
    rows = data.count
    prior = LEARNT if spread is None else float(spread) ** 2 if even else 1.0
    flat = space.intercept + (0 if even else int(np.count_nonzero(space.factors == 0)))
    scales = Variances(prior, noise, rows - flat)
    if scales.degrees < 1 and (names or LEARNT in (prior, noise)):
        raise ValueError(f"{rows} rows are too few to learn from; give prior_std and noise_std")

    with bars.shown(progress):
        result = _infer(space, None if mean is None else mean / np.sqrt(space.units), scales, names)
    result.prior_std = result._scale if spread is None else spread
    result.kernel = result.kernel if names else kernel
    if check:
        mean_or_zero = 0 if mean is None else mean
        options = {"intercept": intercept, "standardize": standardize}
        check_posterior(result, data, prior_mean=mean_or_zero, **options)
    return result


def _read_mean(prior_mean: Any, data: Dataset, kernel: Any) -> Array | None:
    if isinstance(prior_mean, NUMBER) and not prior_mean:
        return None
    mean = per_feature(prior_mean, "prior_mean", data.D, data.names)
    if not np.isfinite(mean).all():
        raise ValueError("prior_mean must be finite")
    if kernel is not None and mean.any():
        raise ValueError("prior_mean is for coefficients; with a kernel, subtract the mean from y")
    return mean if mean.any() else None


def _read_spread(prior_std: Any, data: Dataset, kernel: Any) -> Any:
    if prior_std is None:
        return None
    if kernel is not None or np.isscalar(prior_std):
        return number(prior_std, "prior_std", zero=False, infinity=kernel is None)
    spread = per_feature(prior_std, "prior_std", data.D, data.names)
    return check_sign(spread, "prior_std", zero=False, infinity=True)


def _check_squares(**scales: Any) -> None:
    for name, values in scales.items():
        for value in values.tolist() if isinstance(values, np.ndarray) else [values or 0.0]:
            if 0 < value < 1 / LARGEST or LARGEST < value < np.inf:
                raise ValueError(f"{name} has {value:g}, whose square is out of range")


def _learnt_names(wanted: Any, kernel: Any) -> tuple[str, ...]:
    if wanted is False or (not np.iterable(wanted) and not flag(wanted, "learn_kernel")):
        return ()
    if not isinstance(kernel, Kernel):
        raise ValueError(
            "learn_kernel needs one of fastridge's exact kernels. For Nystrom, learn its kernel "
            "from a sample of a few thousand rows, and pass Nystrom(result.kernel)"
        )
    known = tuple(dict.fromkeys(parameter.name for parameter in kernel.parameters()))
    if isinstance(wanted, str):
        wanted = [wanted]
    names = tuple(wanted) if np.iterable(wanted) else known
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"learn_kernel names {unknown}, but this kernel's parameters are {list(known)}"
        )
    return names


def _less_prior_mean(space: Space, mean: Array) -> tuple[Space, float]:
    """The problem for the coefficients' departure from `mean`, and what its intercept gains."""
    data = space.data
    centre = column_statistics(data)[1][:1] * space.intercept  # or an offset would swamp y
    expected = map_rows(lambda X, _: times(X, mean[:, None], centre), data.X, (1,), None, float)
    return replace(space, data=replace(data, Y=data.Y - expected)), float(centre[0] @ mean)


def _infer(
    space: Space, mean: Array | None, scales: Variances, names: tuple[str, ...]
) -> Posterior:
    if mean is not None:
        space, level = _less_prior_mean(space, mean)
    l2 = settled_l2(scales)
    exact = space.route == "dual" and not space.is_linear
    large = exact and isinstance(space.kernel, Kernel) and space.data.N > SPECTRUM_ROWS
    if names or (l2 is None and large):
        kernel, learnt = learn(space, scales, names)
        space = replace(space, kernel=kernel)
        l2 = learnt if l2 is None else l2
    elif l2 is None:
        l2 = learn_l2(space, scales)
    try:
        solution, belief, fitness, route = condition(space, l2)
    except Singular as error:
        if not (l2 and can_turn_primal(space)):
            raise _too_little_noise(error, space, scales, l2) from None
        solution, belief, fitness, route = condition(replace(space, route="primal"), l2)
    if mean is not None:
        coef = solution.coef + mean[:, None]
        b = solution.intercept - level
        solution = solution._replace(coef=coef, intercept=b)
    variance = float(prior_variance(scales, l2, fitness))
    noise = l2 * variance if scales.noise == LEARNT else scales.noise
    if route != space.route:
        space = replace(space, route=route)
    fit = wrap(space, solution, np.array([[l2]]), belief.basis)
    evidence = float(log_evidence(scales, l2, fitness))
    return Posterior(fit, belief, variance**0.5, None, noise**0.5, space.kernel, evidence)


def _too_little_noise(error: Singular, space: Space, scales: Variances, l2: float) -> Exception:
    heaviest = 1.0 if space.data.weights is None else float(space.data.weights.max())
    if l2 >= error.enough * heaviest:  # then more noise is no cure
        return not_positive_definite(l2, 0.0, int(space.rows[error.pivot]))
    variance = scales.prior if scales.prior > 0 else float(space.data.Y.var()) or 1.0
    enough = round_up((error.enough * heaviest * variance) ** 0.5)
    cause = "The rows' covariance is singular, as it is when rows repeat or outnumber the features"
    if space.route == "primal":  # whose precision matrix would be infinite
        cause = 'Only route="dual" can interpolate, and the primal route needs some noise'
    message = f"{cause}: noise_std={enough:g} or more will work."
    return NotPositiveDefiniteError(message, int(space.rows[error.pivot]))
