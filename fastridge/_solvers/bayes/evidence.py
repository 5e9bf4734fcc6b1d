"""Learning the ratio l2 of noise variance to prior variance, from one reduction of the problem."""

from typing import NamedTuple

import numpy as np

from ..._engine.lapack.band import DIAGONAL, SIDES
from ..._engine.ridge.evidence import LEARNT, Variances, best_l2
from ..._engine.runtime.views import Array
from ..._problem import Space
from ..spectral.eigen import FOR_SEARCH, FeatureSpectrum
from ..spectral.tridiagonal import form_of


class _Reduced(NamedTuple):
    """A problem whose evidence costs O(D) at each l2."""

    form: tuple[Array, float, bool]  # as the engine takes it
    span: tuple[float, float]  # of the spectrum, or wider
    spread: float  # of y, in squares
    lowest: float  # l2 that means anything


def settled_l2(scales: Variances) -> float | None:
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
    s = spectrum.s[held]
    form = np.array([s, np.zeros_like(s), spectrum.c[held, 0]]), unexplained, False
    return _Reduced(form, spectrum.span(), explained + unexplained, spectrum.lowest_useful())


def _to_tridiagonal(space: Space) -> _Reduced | None:
    form = form_of(space, None)
    if form is None:
        return None
    table = form.band[DIAGONAL : SIDES + 1, : form.rank]
    if form.in_samples:
        spread = float(table[2] @ table[2])
        return _Reduced((table, 0.0, False), form.resolved_span(), spread, form.lowest_useful())
    m = space.moments if space.intercept else space.moments.about_origin()
    yy, least_squares = m.yy.item(), form.in_coordinates(np.zeros(1), 1.0)[0]
    if not (1e-140 < yy < 1e140 and yy - least_squares @ table[2] > yy / FOR_SEARCH):
        return None  # the residual is lost in rounding
    return _Reduced((table, yy, True), form.span(), yy, 0.0)


def learn_l2(space: Space, scales: Variances) -> float:
    reduced = _to_tridiagonal(space) or _to_spectrum(space)
    ends = list(reduced.span)
    spread = reduced.spread or 1.0
    if scales.prior != LEARNT:  # then the noise is at most about that of y
        ends.append(spread / scales.prior)
    if scales.noise != LEARNT:  # then the prior need be no wider than would explain all of y
        ends.append(scales.noise * reduced.span[0] / spread)
    low = max(min(ends) * 1e-12, reduced.lowest, 1e-300)
    return best_l2(*reduced.form, *scales, float(low), float(min(max(*ends, low) * 1e8, 1e300)))
