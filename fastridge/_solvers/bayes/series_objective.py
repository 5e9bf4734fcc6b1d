"""The evidence of a Gaussian process on one column, in O(N).

Its derivatives are central differences. The same passes give Fisher's information, from how the
filter's innovations and their variances change (Harvey, 1989, section 3.4).
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..._engine.blas.syrk import gram, mirror
from ..._problem import Problem
from ..._typing import Array
from ...kernels._kernel import Kernel
from ...kernels._state_space import Series
from ..linalg.saddle_point import SaddlePoint
from ..ridge.kernel import Singular
from ..ridge.series import factor_series
from ..solution import EPS
from .objective import Evidence, Factored, Rows, State

LEAST_STEP, MOST_STEP = 2e-5, 1e-3  # in the logs
RUN_ROWS, MAX_STRIDE_RATIO = 1000, 16  # in a sample; and from one sample's stride to the next


class SeriesEvidence(Evidence):
    @staticmethod
    def rows_of(problem: Problem) -> Any:
        return problem.series.order

    def _system(
        self, kernel: Kernel, rows: Rows, noise: Array, Y: Array
    ) -> tuple[SaddlePoint, Array]:
        if (series := Series.of(kernel, rows.X)) is None:  # its values are out of range
            raise Singular(0, 0.0)
        return factor_series(series, noise, rows.F, Y)

    def samples(self) -> list[Rows]:
        """Runs from neighbouring rows up to rows from everywhere, so that every scale is seen."""
        (rows,), rng = self.sets, np.random.default_rng(0)
        if (N := len(rows.X)) <= 4 * RUN_ROWS:
            return []
        count, samples = 1 + math.ceil(math.log(N / RUN_ROWS, MAX_STRIDE_RATIO)), []
        for span in np.geomspace(RUN_ROWS, N, count).round().astype(int):
            # At random, since an even stride could alias a season.
            chosen = np.sort(rng.choice(span, RUN_ROWS, replace=False))
            samples.append(rows.taken(rng.integers(N - span + 1) + chosen))
        return samples

    def slopes(self, state: State, free: Array) -> tuple[Array, Array]:
        count, T = len(state.point), len(self.nuggets)
        P, held = count - 2 * T, replace(self, can_rescale=np.zeros(T, bool))
        # The targets are independent, so all their priors move at once, and so do their noises.
        firsts = np.unique(np.where(free < P, free, P + (free - P) // T * T))
        changes: list[list[Array]] = [[] for _ in state.factored]
        gradient, information = np.zeros(count), np.zeros((count, count))
        rounding = EPS * max(part.system.factor.inverse_norm for part in state.factored)
        size = float(np.clip(rounding ** (1 / 3), LEAST_STEP, MOST_STEP))
        for first in firsts.tolist():
            step = np.zeros(count)
            step[first : first + (1 if first < P else T)] = size
            ends = [held.at(state.point + sign * step) for sign in (1, -1)]
            ends = [end if end.factored else state for end in ends]
            width = float(ends[0].point[first] - ends[1].point[first]) or size
            for k, part in enumerate(state.factored):
                high, low = (_terms(end, end.factored[k], P) for end in ends)
                gradient[first + part.target * (first >= P)] += (high[0] - low[0]) / width
                changes[k].append(((high[1] - low[1]) / width).astype(np.float32))
        for part, found in zip(state.factored, changes if len(firsts) else [], strict=False):
            own, J = firsts + part.target * (firsts >= P), np.array(found)
            information[own[:, None], own] += mirror(gram(J))
        return gradient, information


def _terms(state: State, part: Factored, P: int) -> tuple[float, Array]:
    """One part's log evidence, and a vector whose change has the information as its square."""
    factor: Any = part.system.factor
    log_prior = state.point[P + part.target]
    prior, log_det = math.exp(log_prior), part.system.log_determinant()
    value = -(part.rows.degrees * log_prior + log_det + part.misfit / prior) / 2
    roots = factor.filtered.roots / prior**0.5
    return value, np.append(np.log(roots) * 2**0.5, part.whitened / prior**0.5)
