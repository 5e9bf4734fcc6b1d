"""A lasso path: its grid, its solution in segments, and the arrays that are made from them."""

from typing import Any, NamedTuple

import numpy as np

from ... import _progress as bars
from ..._errors import ConvergenceError
from ..._typing import Array
from ..solution import Report, worst
from .problem import LassoProblem
from .task import ALL, Segment

GRID_END, WIDE_GRID_END = 1e-3, 1e-2  # of its start
MAX_DENSE_VALUES = 1 << 18  # a path up to this size costs less dense than compressed


class SolvedPath(NamedTuple):
    """The solutions at K penalties. Its methods return them in the order that was asked for."""

    l1s: Array  # (K,), as asked for
    order: Array  # (K,), in which they fall
    D: int
    T: int
    parts: list[tuple[int, slice, Segment]]  # each with its target and its steps, in falling order

    def as_asked(self, falling: Array) -> Array:
        """Reorder (K, …) values that follow the penalties down."""
        return falling[self.order.argsort()]

    def gaps(self) -> Array:
        """(K,), the worst target's."""
        gaps = np.concatenate([segment.gaps for _, _, segment in self.parts])
        return self.as_asked(gaps.reshape(self.T, -1).max(axis=0))

    def ends(self) -> dict[int, Segment]:
        """Each target's last segment, which ends at the smallest penalty."""
        return {t: segment for t, _, segment in self.parts}

    def intercepts(self) -> Array:
        """(K, T)"""
        values = np.concatenate([segment.intercepts for _, _, segment in self.parts])
        return self.as_asked(values.reshape(self.T, -1).T)

    def reports(self) -> tuple[Report, ...]:
        K = len(self.l1s)
        reports = [report for _, _, segment in self.parts for report in segment.reports()]
        if self.T > 1:
            reports = [worst(reports[k::K]) for k in range(K)]
        return tuple(map(reports.__getitem__, self.order.argsort().tolist()))

    def solution(self, k: int) -> tuple[Array, Array]:
        """The (D, T) coefficients and the (T,) intercepts at l1s[k]."""
        step = self.order.tolist().index(k)
        W, b = np.zeros((self.D, self.T)), np.empty(self.T)
        for t, steps, segment in self.parts:
            if steps.start <= step < steps.stop:
                W[segment.features, t] = segment.coefs[step - steps.start]
                b[t] = segment.intercepts[step - steps.start]
        return W, b

    def coefs(self) -> Any:
        """(K, D·T): dense if that is small, or else CSR."""
        K = len(self.l1s)
        if K * self.D * self.T > MAX_DENSE_VALUES:
            return self._compressed()
        values = np.zeros((K, self.D, self.T))
        for t, steps, (features, coefs, *_) in self.parts:
            rows = self.order[steps] if features is ALL else self.order[steps, None]
            values[rows, features, t] = coefs
        return values.reshape(K, -1)

    def _compressed(self) -> Any:
        from scipy import sparse

        entries = []
        for t, steps, segment in self.parts:
            b, j = (segment.coefs != 0).nonzero()
            features = j if segment.features is ALL else segment.features[j]
            places = (self.order[steps][b] * self.D + features) * self.T + t
            entries.append((segment.coefs[b, j], places))
        values, places = map(np.concatenate, zip(*entries, strict=True))
        order = places.argsort(kind="stable")
        places = places[order]
        K, width = len(self.l1s), self.D * self.T
        starts = places.searchsorted(width * np.arange(K + 1))
        return sparse.csr_array((values[order], places % width, starts), shape=(K, width))


def default_grid(lasso: LassoProblem, count: int) -> Array:
    """(count,) penalties that fall geometrically from where the first penalised feature enters."""
    data = lasso.problem.data
    top = max(lasso.largest_l1s()) or 1.0  # if none ever enters, any grid will do
    end = WIDE_GRID_END if data.count < data.D else GRID_END
    return top * end ** (np.arange(count) / max(count - 1, 1))


def solve_path(
    lasso: LassoProblem, l1s: Array, l2_ratio: float, before: SolvedPath | None = None
) -> SolvedPath:
    """Solve at each of the (K,) l1s, each from the next larger. A gap may exceed the tolerance.

    The first starts from the end of `before`, whose penalties are larger.
    """
    (T, D), K = lasso.xy.shape, len(l1s)
    path = SolvedPath(l1s, (-l1s).argsort(kind="stable"), D, T, [])
    starts = before.ends() if before else {}
    falling = l1s[path.order]
    penalised = lasso.penalised_steps(l1s)
    steps = np.array([falling, l2_ratio * falling])[:, :penalised]
    done = [0] * T

    def add(target: int, segment: Segment) -> None:
        path.parts.append((target, slice(done[target], done[target] + segment.size), segment))
        done[target] += segment.size
        bar.show(sum(done) / (K * T))

    with bars.Bar("penalties") as bar:
        for targets in lasso.target_sets():
            if penalised:
                lasso.solve_steps(targets, steps, starts, add)
            for t in targets.tolist() if penalised < K else ():
                least_squares = _least_squares(lasso, t)
                for _ in range(penalised, K):
                    add(t, least_squares)
    path.parts.sort(key=lambda part: part[0])
    return path


def _least_squares(lasso: LassoProblem, target: int) -> Segment:
    """The solution with no penalty. Every column is free, so its gap is 0/0, and is given as 0."""
    problem = lasso.problem.with_targets(np.array([target]))
    try:
        solution, gap = lasso.planner.least_squares(problem), 0.0
    except ConvergenceError as error:
        unwrapped: Any = error.fit
        solution, gap = unwrapped, np.inf
    W, b, report, _ = solution
    return Segment(ALL, W.T, np.array([gap]), np.zeros(1, int), report, b)
