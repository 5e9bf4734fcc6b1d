"""Refusing a problem that will not fit, before any of it is allocated."""

from contextlib import suppress
from pathlib import Path

ALWAYS_FITS = 1 << 28  # below this, asking the system would cost more than it could save
CGROUP = Path("/sys/fs/cgroup")
CGROUP_FILES = [  # the limit, the statistics, and their entry for usage that is not page cache
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
]


def available_bytes() -> int:
    """Free memory, or what is left of the container's allowance if that is less."""
    import psutil

    free = psutil.virtual_memory().available
    for limit, statistics, used in CGROUP_FILES:
        with suppress(OSError, ValueError, KeyError):  # no such container, or no limit
            usage = dict(map(str.split, (CGROUP / statistics).read_text().splitlines()))
            free = min(free, int((CGROUP / limit).read_text()) - int(usage[used]))
    return free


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
