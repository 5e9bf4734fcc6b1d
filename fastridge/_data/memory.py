"""Refusing a problem that will not fit, before any of it is allocated."""

from .. import _cgroups

ALWAYS_FITS = 1 << 28  # below this, asking the system would cost more than it could save


def available_bytes() -> float:
    """Free memory, or what is left of the container's or job's allowance if that is less."""
    import psutil

    return min(psutil.virtual_memory().available, _cgroups.free_bytes())


class TooLargeError(MemoryError, ValueError):
    """A problem needs more memory than there is."""


def fits(size: float) -> bool:
    return size <= ALWAYS_FITS or size <= available_bytes()


def require_memory(size: float, what: str, way_out: str) -> None:
    if not fits(size):
        raise TooLargeError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, "
            f"but {available_bytes() / 1e9:,.1f} GB is available. {way_out}"
        )
