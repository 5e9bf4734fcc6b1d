"""The ratio l2 of noise variance to prior variance that maximises the evidence (MacKay, 1992)."""

from ..._engine.ridge.evidence import LEARNT as LEARNT
from ..._engine.ridge.evidence import Variances as Variances
from ..._engine.ridge.evidence import best_l2
from ..spectral.reduction import Reduction


def given_l2(variances: Variances) -> float | None:
    """None if it has to be learnt."""
    if variances.noise == 0:
        return 0.0
    return None if LEARNT in variances[:2] else variances.noise / variances.prior


def learn_l2(reduction: Reduction, variances: Variances) -> float:
    """The global maximum, over the spectrum and all that a given variance calls for."""
    form, ends = reduction.evidence_form(), list(reduction.resolved_span())
    squares = form.squares or 1.0
    if variances.prior != LEARNT:  # then the noise is at most about that of y
        ends.append(squares / variances.prior)
    if variances.noise != LEARNT:  # then the prior need be no wider than would explain all of y
        ends.append(variances.noise * ends[0] / squares)
    low = max(min(ends) * 1e-12, reduction.lowest_useful(), 1e-300)
    return best_l2(*form[:3], *variances, float(low), float(min(max(*ends, low) * 1e8, 1e300)))
