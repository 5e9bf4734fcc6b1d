"""The penalties that priors stand for."""

from numpy.typing import ArrayLike

from .._data import arguments, arrays
from .._typing import Array, FloatArray


def _scale_pair(scale: ArrayLike, name: str, noise_std: ArrayLike) -> tuple[Array, Array]:
    scale = arguments.check_sign(arrays.read_floats(scale, name), name, zero=False, infinity=True)
    return scale, arguments.check_sign(arrays.read_floats(noise_std, "noise_std"), "noise_std")


def l2_from_prior(prior_std: ArrayLike, noise_std: ArrayLike) -> FloatArray | float:
    """The `l2` whose fit is the peak of the posterior under a Gaussian prior.

    Parameters
    ----------
    prior_std : float or array-like
        The deviation s of a prior N(0, s²) on a coefficient. Infinity is a flat prior.
    noise_std : float or array-like
        The deviation σ of the noise.

    Returns
    -------
    float or ndarray
        σ²/s², for each pair of values.

    Raises
    ------
    ValueError
        If `prior_std` is not positive, or `noise_std` is negative.

    Examples
    --------
    >>> import fastridge as fr
    >>> print(fr.l2_from_prior(prior_std=0.5, noise_std=2))
    16.0
    """
    prior, noise = _scale_pair(prior_std, "prior_std", noise_std)
    return (noise / prior) ** 2


def l1_from_prior(scale: ArrayLike, noise_std: ArrayLike) -> FloatArray | float:
    """The `l1` whose fit is the peak of the posterior under a Laplace prior.

    Parameters
    ----------
    scale : float or array-like
        The scale b of a prior ∝ exp(−|w|/b) on a coefficient. Infinity is a flat prior.
    noise_std : float or array-like
        The deviation σ of the noise.

    Returns
    -------
    float or ndarray
        2σ²/b, for each pair of values.

    Raises
    ------
    ValueError
        If `scale` is not positive, or `noise_std` is negative.

    Examples
    --------
    >>> import fastridge as fr
    >>> print(fr.l1_from_prior(scale=0.5, noise_std=2))
    16.0
    """
    prior, noise = _scale_pair(scale, "scale", noise_std)
    return 2 * noise**2 / prior
