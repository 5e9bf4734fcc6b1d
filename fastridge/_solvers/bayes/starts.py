"""Where a kernel's parameters may go, and where to start from, judged from the data alone."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from ..._typing import Array
from ...kernels._bounds import Bounded
from ...kernels._kernel import Kernel, Parameter
from ...kernels._stationary import squared_distances
from .evidence import LEARNT, Variances
from .objective import Rows
from .periods import candidate_periods

REACH = np.log(1e5)  # how far a parameter may go beyond the sizes that suit the data
SILENT = np.log(1e-14)  # the least share of the variance that a term may have
RUNG = np.log(2.5)  # between two starting length scales
SHAPES = np.log([1.0, 0.3])
NOISE_SHARES = (1e-4, 0.03, 0.5)  # of y's variance, at a start
QUERIES = 100  # rows whose nearest neighbours are found


def _lengths(X: Array, each: bool) -> tuple[Array, Array]:
    """The logs of the length scales at which a row sees just its neighbour, and sees all."""
    spreads = X.std(axis=0)
    overall = float(np.sqrt(np.sum(spreads**2))) or 1.0
    units = np.where(spreads > 0, spreads, overall) if each else np.array([overall])
    scale = tuple(units.tolist()) if each else overall
    distances = squared_distances(X[:: -(-len(X) // QUERIES)], X, scale)
    nearest = np.min(distances, axis=1, where=distances > 1e-20, initial=len(units))
    widest = 3 * np.sqrt(len(units))
    return np.log(units * min(np.quantile(nearest, 0.25) ** 0.5, widest / 9)), np.log(
        units * widest
    )


class Space:
    """The variables of an `Evidence`, for rows whose targets have a variance of about 1."""

    def __init__(
        self, kernel: Kernel, names: tuple[str, ...], rows: Rows, variances: list[Variances]
    ) -> None:
        self.kernel, self.names, self.rows, self.variances = kernel, names, rows, variances
        self.parameters = kernel._parameters(np.arange(rows.X.shape[1]))
        self.each = [parameter for parameter in self.parameters for _ in parameter.values]
        values = [value for parameter in self.parameters for value in parameter.values]
        self.P, self.T = len(values), len(variances)
        self.priors, self.noises = self.P + np.arange(2 * self.T).reshape(2, -1)
        self.kinds = np.array(
            [parameter.kind for parameter in self.each] + ["variance"] * 2 * self.T
        )
        scales = [v.prior for v in variances] + [v.noise for v in variances]
        limits = [(v.low, v.high) if isinstance(v, Bounded) else (0, np.inf) for v in values]
        with np.errstate(divide="ignore"):
            self.given = np.log([*values, *np.abs(scales)])
            self.limits = np.log(limits + [(0, np.inf)] * 2 * self.T).T
        is_named = [parameter.path[-1] in names for parameter in self.each]
        self.is_free = np.array(is_named + [scale == LEARNT for scale in scales])
        self.is_free &= (self.limits[0] < self.limits[1]) & (self.given > -np.inf)
        self.free = np.flatnonzero(self.is_free)
        self.short, self.long = self.given.copy(), self.given.copy()
        self.periods: dict[int, list[float]] = {}
        self._survey()
        self.bounds = self._bounds()

    def _survey(self) -> None:
        """Find the range that suits each value."""
        first = 0
        for parameter in self.parameters:
            own = slice(first, first := first + len(parameter.values))
            if not self.is_free[own].any():
                continue
            X = self.rows.X[:, parameter.columns]
            if parameter.kind == "length":
                self.short[own], self.long[own] = _lengths(X, len(parameter.values) > 1)
            elif parameter.kind == "gamma":
                typical = -np.log(np.mean(X**2) * X.shape[1] or 1.0)
                self.short[own], self.long[own] = typical + 3, typical - 5
            elif parameter.kind == "period":
                periods = candidate_periods(X, self.rows.Y, parameter.values[0])
                self.periods[own.start] = np.log(periods).tolist()
                self.short[own], self.long[own] = np.log(min(periods)), np.log(max(periods))
            elif parameter.kind == "shape":
                self.short[own], self.long[own] = SHAPES[-1], SHAPES[0]

    def _bounds(self) -> Array:
        """(2, free). Amplitudes and variances are only kept well within the range of floats."""
        ends = np.array([self.short, self.long, self.given])
        reach = np.where((self.kinds == "amplitude") | (self.kinds == "variance"), 200, REACH)
        low, high = np.clip([ends.min(axis=0) - reach, ends.max(axis=0) + reach], *self.limits)
        is_given = np.isfinite(self.limits)
        return np.where(is_given, self.limits, [low, high])[:, self.free]

    def clipped(self, point: Array) -> Array:
        clipped = self.given.copy()
        clipped[self.free] = np.clip(point[self.free], *self.bounds)
        return clipped

    def at_bounds(self, point: Array) -> tuple[str, ...]:
        """The names of the kernel's parameters that are on a bound."""
        ends = self.free[(abs(point[self.free] - self.bounds) < 1e-9).any(axis=0)]
        return tuple(dict.fromkeys("__".join(self.each[j].path) for j in ends[ends < self.P]))

    # Terms and their variances

    def terms(self) -> list[tuple[str, ...]]:
        """The path to each term."""

        def paths(path: tuple[str, ...]) -> list[tuple[str, ...]]:
            if len(self.kernel._at(path).terms) == 1:
                return [path]
            return paths((*path, "left")) + paths((*path, "right"))

        return paths(())

    def within(self, path: tuple[str, ...]) -> Array:
        """The variables of a part of the kernel."""
        return np.flatnonzero([parameter.path[: len(path)] == path for parameter in self.each])

    def amplitude(self, term: tuple[str, ...]) -> int | None:
        """The free variable that multiplies a term."""
        path = self.kernel._at(term)._amplitude
        found = self.within((*term, *path)).tolist() if path else []
        return found[0] if found and self.is_free[found[0]] else None

    def log_size(
        self, point: Array, path: tuple[str, ...] = (), columns: Any = slice(None)
    ) -> float:
        """Of a part's mean variance, at a prior variance of 1."""
        part = self.kernel._with_values(iter(np.exp(point).tolist()))._at(path)
        return float(np.log(np.clip(part._diagonal(self.rows.X[:, columns]).mean(), 1e-290, 1e290)))

    def balanced(self, point: Array, within: Array) -> Array:
        """With each of these free amplitudes giving its own part a variance of 1."""
        point = point.copy()
        for j in within[(self.kinds[within] == "amplitude") & self.is_free[within]][::-1]:
            parameter: Parameter = self.each[j]
            point[j] -= self.log_size(point, parameter.path[:-1], parameter.columns)
        return point

    def with_share(self, point: Array, term: tuple[str, ...], log_variance: float) -> Array:
        """With this variance for a term, if it has an amplitude."""
        point = point.copy()
        if (j := self.amplitude(term)) is not None:
            point[j] += log_variance - point[self.priors].mean() - self.log_size(point, term)
        return self.clipped(point)

    def with_noises(self, point: Array) -> Iterator[Array]:
        """With a few pairs of variances, as far as they are free."""
        size, amplitudes = self.log_size(point), [self.amplitude(term) for term in self.terms()]
        for share in np.log(NOISE_SHARES):
            signals = np.where(self.is_free[self.noises], 0.0, np.log(0.5) - share) - size
            start = point.copy()
            start[self.priors], start[self.noises] = signals, share
            if not self.is_free[self.priors].all() and None not in amplitudes:
                rise = (signals - self.given[self.priors]).mean()
                start[np.array(amplitudes)] += rise
            yield self.clipped(start)

    # Starts

    def ladders(self, point: Array, within: Array) -> Iterator[list[Array]]:
        """For each choice of periods and shapes, these variables from short scales to long."""
        chosen = within[self.is_free[within]]
        scales = chosen[np.isin(self.kinds[chosen], ["length", "gamma"])]
        shapes, periods = (chosen[self.kinds[chosen] == kind] for kind in ("shape", "period"))
        width = abs(self.long[scales] - self.short[scales]).max(initial=0)
        places = np.linspace(0, 1, 1 + int(np.ceil(width / RUNG / (1 + len(periods)))))
        choices: list[Any] = [(j, period) for j in periods for period in self.periods[j]] or [None]
        for choice, shape in product(
            choices, SHAPES if len(periods) and len(shapes) else SHAPES[:1]
        ):
            start = point.copy()
            start[shapes], start[periods] = shape, self.given[periods]
            if choice:
                start[choice[0]] = choice[1]
            yield [self.balanced(self._placed(start, scales, place), within) for place in places]

    def _placed(self, point: Array, scales: Array, places: Any) -> Array:
        point = point.copy()
        point[scales] = self.short[scales] + places * (self.long[scales] - self.short[scales])
        return self.clipped(point)

    def random(self, rng: np.random.Generator) -> Array:
        """A start that owes nothing to the others."""
        free = self.free[self.free < self.P]
        scales = free[self.kinds[free] != "amplitude"]
        point = self._placed(self.given, scales, rng.uniform(0, 1.2, len(scales)))
        for j, periods in self.periods.items():
            point[j] = rng.choice(periods)
        point = self.balanced(point, free)
        point[free] += np.where(self.kinds[free] == "amplitude", rng.uniform(-5, 0, len(free)), 0)
        return self.clipped(point)
