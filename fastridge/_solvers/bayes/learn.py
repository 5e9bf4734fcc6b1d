"""The search for a Gaussian process's kernel and scales, whose evidence has many local maxima.

Each term of a sum is first learnt alone. Terms are then started afresh in turn, with the others
held. Large data is searched on samples of its rows, and the best finds are climbed on all of them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._problem import Problem
from ..._progress import Bar
from ..._typing import Array
from ...kernels._basis import as_doubles
from ...kernels._expression import compile_expression
from ...kernels._kernel import Kernel
from ..solution import EPS
from .ascent import Summit, climb
from .evidence import LEARNT, Peak, Variances
from .objective import SAMPLE_ROWS, Evidence, Rows
from .starts import SILENT, Space

ROUGH, FINE, FINE_WHEN_LARGE = 1e-2, 1e-6, 1e-3  # nats that a climb may leave
SAME, RIVAL = 0.3, 10.0  # nats within which two summits count as one, and as rivals
MAX_SURVEYED_ROWS = 50_000  # with more, the samples tell which sizes suit the parameters
LADDER_CLIMBS, MAX_ROUNDS = 2, 4
RANDOM_CLIMBS, CONFIRMATIONS = 20, 4  # at most; or until so many climbs have found the best
NUGGET, LEAST_NUGGET = 1000 * EPS, EPS  # times √N; the second beside a noise that was given
NOISE_PROBES = np.log([1e-8, 1e-5, 1e-3, 0.1, 10.0])  # of the signal's variance
MAX_NUGGET_SHARE = 1e-4  # of y's variance


class _Search:
    def __init__(self, space: Space, evidence: Evidence, bar: Bar) -> None:
        self.space, self.evidence, self.bar = space, evidence, bar
        self.found: list[Summit] = []

    @property
    def best(self) -> Summit:
        """Of those that are as good as the highest, the first that was found."""
        top = max(summit.value for summit in self.found)
        return next(summit for summit in self.found if summit.value >= top - ROUGH)

    def climb(self, start: Array, tolerance: float = ROUGH) -> Summit:
        self.bar.show(1 - 0.9 * (1 - self.bar.fraction))
        summit = climb(self.evidence, start, self.space.free, self.space.bounds, tolerance)
        self.found.append(summit)
        return self.found[-1]

    def highest(self, points: Iterable[Array]) -> tuple[float, Array]:
        states = map(self.evidence.at, points)
        return max(((state.value, state.point) for state in states), key=lambda pair: pair[0])

    def climb_ladders(self, ladders: Iterable[list[Any]], count: int) -> None:
        """From the best of the rungs that are above their neighbours. A rung is a few points."""
        peaks = []
        for ladder in ladders:
            rungs = [self.highest(points) for points in ladder]
            values = [-np.inf, *(value for value, _ in rungs), -np.inf]
            peaks += [rung for k, rung in enumerate(rungs) if values[k] < rung[0] >= values[k + 2]]
        for _, point in sorted(peaks, key=lambda rung: -rung[0])[:count]:
            self.climb(point)

    def explore(self, restarts: int) -> None:
        space, terms = self.space, self.space.terms()
        self.climb(self.highest(space.with_noises(space.given))[1])
        if not space.is_free[: space.P].any():
            return
        ladders = space.ladders(space.given, np.arange(space.P))
        if len(terms) == 1 or None in map(space.amplitude, terms):
            count = LADDER_CLIMBS * (1 + len(space.periods))
            rungs = ([space.with_noises(point) for point in ladder] for ladder in ladders)
            self.climb_ladders(rungs, count)
        else:
            for point in map(self._alone, terms):
                self._renew_terms(self.climb(point), once=True)
        if len(terms) > 1:
            self._renew_terms(self.best)
        rng = np.random.default_rng(0)
        for done in range(RANDOM_CLIMBS + restarts):
            # The caller's start is left out, so that X's units do not decide when this ends.
            values = np.array([summit.value for summit in self.found[1:]])
            agreed = np.count_nonzero(values > values.max(initial=-np.inf) - SAME)
            if done >= restarts and agreed >= min(CONFIRMATIONS, len(space.free) - 1):
                break
            self.climb(self.highest(space.with_noises(space.random(rng)))[1])

    def _alone(self, term: tuple[str, ...]) -> Array:
        """The best point for one term, with the others silent."""
        space, kernel = self.space, self.space.kernel._at(term)
        own = Space(kernel, space.names, space.rows, space.variances)
        search = _Search(own, replace(self.evidence, kernel=kernel), self.bar)
        search.explore(0)
        search.verify(ROUGH)
        point = space.given.copy()
        places = np.append(space.within(term), [space.priors, space.noises]).astype(int)
        point[places] = search.best.point
        silent = SILENT + point[space.priors].mean() + space.log_size(point, term)
        for other in space.terms():
            point = point if other == term else space.with_share(point, other, silent)
        return point

    def _renew_terms(self, summit: Summit, once: bool = False) -> None:
        """Start each term afresh beside the others, until that finds nothing better."""
        space = self.space
        for _ in range(1 if once else MAX_ROUNDS):
            before = summit
            for term in space.terms():
                noise = max(summit.point[space.noises].mean(), np.log(1e-8))

                def points(rung: Array, term: Any = term, noise: float = noise) -> Iterator[Array]:
                    yield space.with_share(rung, term, 0.0)
                    quieter = space.with_share(rung, term, noise)
                    quieter[space.noises] -= 1.5
                    yield space.clipped(quieter)

                known, ladders = len(self.found), space.ladders(summit.point, space.within(term))
                self.climb_ladders(([points(rung) for rung in ladder] for ladder in ladders), 1)
                summit = max([summit, *self.found[known:]], key=lambda found: found.value)
            if summit.value < before.value + SAME:
                break

    def _probes(self, summit: Summit) -> Iterator[Array]:
        """Other ratios of the scales, and other values for each variable that is on a plateau."""
        space, point = self.space, summit.point
        signals = point[space.priors] + space.log_size(point)
        for prior, noise, signal in zip(space.priors, space.noises, signals, strict=True):
            for ratio in NOISE_PROBES if space.is_free[[prior, noise]].any() else ():
                probe = point.copy()
                probe[noise] = signal + ratio
                if not space.is_free[noise]:
                    probe[prior] += max(point[noise], np.log(1e-10)) - probe[noise]
                yield space.clipped(probe)
        is_flat = space.is_free & (summit.information.diagonal() < 1)
        for j in np.flatnonzero(is_flat[: space.P]):
            short, long = space.short[j], space.long[j]
            values = [short, (short + long) / 2, long, long + (long - short)]
            if space.kinds[j] == "amplitude":
                parameter = space.each[j]
                own = space.log_size(point, parameter.path[:-1], parameter.columns)
                values = [point[j] - own + space.log_size(point) + step for step in (-9, -4, 0)]
            for value in values:
                yield space.clipped(np.where(np.arange(len(point)) == j, value, point))

    def verify(self, tolerance: float) -> Summit:
        """Finish the best climb, and go on from any probe that is higher."""
        summit = self.climb(self.best.point, tolerance)
        for _ in range(MAX_ROUNDS * 2):
            value, point = self.highest([summit.point, *self._probes(summit)])
            if not value > summit.value + ROUGH:
                return summit
            summit = self.climb(point, tolerance)
        return summit._replace(converged=False)


def _rows_of(problem: Problem, errors: Array | None) -> tuple[Rows, Array, float]:
    """The rows with y of variance 1, less its trend; each target's variance; and the top weight."""
    seen, F = problem.kernel_inputs.take(problem.weighted), problem.border.F
    X, weights = as_doubles(seen.X), seen.row_weights
    if problem.intercept and (problem.kernel._is_stationary or problem.kernel._linear_part):
        X = X - np.average(X, axis=0, weights=weights)  # on which the evidence does not depend
    roots, Y = np.sqrt(weights / weights.max())[:, None], seen.Y - seen.Y[0] * problem.intercept
    if F.size:
        scaled = F / np.linalg.norm(F, axis=0)
        Y = Y - scaled @ np.linalg.lstsq(scaled * roots, Y * roots)[0]
    units = np.mean((Y * roots) ** 2, axis=0)
    units[units == 0] = 1
    errors = np.zeros(Y.shape) if errors is None else errors[problem.weighted] / units
    spreads = np.minimum(weights.max() / weights, 1e200)
    return Rows(X, Y / np.sqrt(units), spreads, errors, F), units, float(weights.max())


class Found(NamedTuple):
    space: Space
    evidence: Evidence
    summit: Summit
    units: Array  # (T,): of the variances
    heaviest: float  # the weight at which a noise is measured


def find(
    problem: Problem,
    given: list[Variances],
    errors: Array | None,
    names: tuple[str, ...],
    restarts: int,
    kind: type[Evidence] = Evidence,
) -> Found:
    """The highest summit, over the kernel's `names` and the open scales. `errors` are y_std²."""
    compile_expression(problem.kernel, problem.data.D)  # checks the number of length scales
    order = kind.rows_of(problem)
    rows, units, heaviest = _rows_of(problem, errors)
    rows = Rows(*(part[order] for part in rows))
    variances = [
        v._replace(prior=_over(v.prior, unit), noise=_over(v.noise, unit * heaviest))
        for v, unit in zip(given, units, strict=True)
    ]
    can_rescale = [v.prior == LEARNT and v.noise <= 0 and errors is None for v in variances]
    nuggets = np.array([LEAST_NUGGET if v.noise > 0 else NUGGET for v in variances])
    evidence = kind(problem.kernel, [rows], np.array(can_rescale), nuggets * problem.count**0.5)
    samples = evidence.samples()
    if len(rows.X) > MAX_SURVEYED_ROWS and samples:
        X, Y = (np.vstack(parts) for parts in list(zip(*samples, strict=True))[:2])
        rows = rows._replace(X=X, Y=Y)
    space = Space(problem.kernel, names, rows, variances)
    with Bar("learning") as bar, np.errstate(over="ignore", under="ignore"):
        search = _Search(space, evidence, bar)
        if samples:
            _explore_samples(search, samples, restarts)
        else:
            search.explore(restarts)
        summit = search.verify(FINE_WHEN_LARGE if samples else FINE)
    return Found(space, evidence, summit, units, heaviest)


def learn(*arguments: Any) -> tuple[Kernel, list[Peak]]:
    """The kernel that `find` leads to, and each target's scales."""
    space, evidence, summit, units, heaviest = find(*arguments)
    with np.errstate(over="ignore", under="ignore"):
        peaks = list(_peaks(space, evidence, summit, units * heaviest, heaviest))
    return evidence.kernel._with_values(iter(np.exp(summit.point).tolist())), peaks


def _over(variance: float, unit: float) -> float:
    return variance if variance == LEARNT else variance / unit


def _explore_samples(search: _Search, samples: list[Rows], restarts: int) -> None:
    """Climb on all the rows from the samples' best, and from any that rival it there."""
    space, evidence = search.space, search.evidence
    rough = _Search(space, replace(evidence, sets=samples), search.bar)
    rough.explore(restarts)
    rough.verify(ROUGH)
    distinct = [rough.best]
    for summit in [rough.found[0], *sorted(rough.found, key=lambda found: -found.value)]:
        if all(abs(summit.value - other.value) > SAME for other in distinct):
            distinct.append(summit)
    starts = [search.highest([summit.point]) for summit in distinct[:4]]
    starts += [search.highest([next(space.with_noises(space.given))])] * (len(distinct) > 1)
    top = max(value for value, _ in starts)
    for value, point in sorted(starts, key=lambda start: -start[0]):
        if value >= top - RIVAL * len(evidence.sets[0].X) / SAMPLE_ROWS / 2:
            search.climb(point)


def _peaks(
    space: Space, evidence: Evidence, summit: Summit, units: Array, heaviest: float
) -> Iterator[Peak]:
    """The nugget joins a noise that is learnt. It joins a given one only if that is too little."""
    point, reached = summit.point, space.at_bounds(summit.point)
    size, is_needed = np.exp(space.log_size(point)), space.is_free[space.noises]
    if not is_needed.all():
        bare = replace(evidence, nuggets=evidence.nuggets * is_needed).at(point)
        # So near to singular, the final factor could fail where this one did not.
        norms = (
            part.system.factor.inverse_norm * len(part.whitened) ** 0.5 for part in bare.factored
        )
        is_needed = is_needed | (bare.value < summit.value - 1 or max(norms) * EPS > 0.02)
    for t, own in enumerate(zip(space.priors, space.noises, strict=True)):
        prior, noise = np.exp(point[list(own)])
        nugget = evidence.nuggets[t] * size * prior * is_needed[t]
        if not space.is_free[own[1]] and nugget > MAX_NUGGET_SHARE:
            nugget = 0.0  # the rows contradict each other, which the caller has to hear of
        moved = np.array(own)[space.is_free[list(own)]]
        H = summit.information[moved[:, None], moved] + 1e-12 * np.eye(len(moved))
        signs = np.array([1.0, -1.0])[: len(moved)]
        curvature = 1 / abs(signs @ np.linalg.pinv(H) @ signs) if len(moved) else np.inf
        is_least = bool(nugget > noise / 100)
        ending = summit.converged, reached + ("noise_std",) * is_least, is_least
        prior, noise = float(prior * units[t] / heaviest), float((noise + nugget) * units[t])
        yield Peak(noise / prior, noise, float(curvature), *ending, prior)
