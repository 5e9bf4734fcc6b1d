"""Learning the ratio l2 of noise variance to prior variance, from one reduction of the problem."""

from typing import NamedTuple

import numpy as np

from .._data.lapack import tridiagonal
from .._engine.evidence import LEARNT, Scales, best_l2
from .._engine.views import Array
from .search import lowest_useful
from .spaces import Space
from .spectrum import FOR_SEARCH, FeatureSpectrum


class _Reduced(NamedTuple):
    """A problem whose evidence costs O(D) at each l2."""

    form: tuple[Array, Array, float]  # as the engine takes it
    span: tuple[float, float]  # of the spectrum, or wider
    spread: float  # of y, in squares
    lowest: float  # l2 that means anything


def settled_l2(scales: Scales) -> float | None:
    if scales.noise == 0:
        return 0.0
    return None if LEARNT in scales[:2] else scales.noise / scales.prior


def _to_spectrum(space: Space) -> _Reduced:
    spectrum, unexplained = space.spectrum(), 0.0
    explained = float((spectrum.c**2).sum())
    if isinstance(spectrum, FeatureSpectrum):
        if spectrum.unexplained[0] < explained / FOR_SEARCH and spectrum.method != "qr+svd":
            spectrum = space.in_features(limit=0)  # the moments have cancelled
        unexplained = max(float(spectrum.unexplained[0]), 0.0)
    held = spectrum.s < np.inf
    form = spectrum.s[held], spectrum.c[held, 0] ** 2, unexplained
    return _Reduced(form, spectrum.span(), explained + unexplained, lowest_useful([spectrum]))


def _to_tridiagonal(space: Space) -> _Reduced | None:
    """A third of an eigendecomposition's work, where the moments are well conditioned.

    Making the moments of [X, y] tridiagonal leaves y where it is, and turns only the features.
    """
    from scipy.linalg import lapack

    if space.route == "dual" or np.count_nonzero(space.factors) < len(space.factors):
        return None
    m = space.moments if space.intercept else space.moments.about_origin()
    D = space.mapped.D
    roots = (space.feature_factors * space.units) ** -0.5
    A = np.empty((D + 1, D + 1), order="F")
    np.multiply(m.xx.T, roots, out=A[:D, :D])
    A[:D, D], A[D, D] = m.xy[:, 0], m.yy[0]
    A[:D] *= roots[:, None]
    diagonal, off = tridiagonal(A)
    greatest = 3 * float(diagonal[:D].max())
    yy = float(diagonal[D])
    if not (1e-140 < greatest < 1e140 and 1e-140 < yy < 1e140):  # `off` is about to be squared
        return None
    lowered = diagonal - greatest / FOR_SEARCH
    lowered[D] = yy - yy / FOR_SEARCH
    if lapack.dpttrf(lowered, off)[2]:  # an eigenvalue, or the residual, is lost in rounding
        return None
    form = diagonal[:D], np.concatenate([[0], off * off]), yy
    return _Reduced(form, (greatest / FOR_SEARCH, greatest), yy, 0.0)


def learn_l2(space: Space, scales: Scales) -> float:
    reduced = _to_tridiagonal(space) or _to_spectrum(space)
    ends = list(reduced.span)
    spread = reduced.spread or 1.0
    if scales.prior != LEARNT:  # then the noise is at most about that of y
        ends.append(spread / scales.prior)
    if scales.noise != LEARNT:  # then the prior need be no wider than would explain all of y
        ends.append(scales.noise * reduced.span[0] / spread)
    low = max(min(ends) * 1e-12, reduced.lowest, 1e-300)
    return best_l2(*reduced.form, *scales, float(low), float(min(max(*ends, low) * 1e8, 1e300)))
