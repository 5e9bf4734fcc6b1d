"""The limits that Docker, Kubernetes, SLURM and systemd set through Linux's control groups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
NO_LIMIT = OSError, ValueError, KeyError  # there is no such file, or it says "max"


def _folders(controller: str) -> Iterator[tuple[int, Path]]:
    """The version and folder of this process's group, and of each above it: any can set a limit."""
    with suppress(*NO_LIMIT):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            for group in own, *own.parents:
                if not controllers:
                    yield 2, ROOT / group
                elif controller in controllers.split(","):
                    yield 1, ROOT / controller / group


def cpu_quota() -> float:
    """The cores' worth of time allowed, rounded up. Infinite if there is no limit."""
    least = math.inf
    for version, folder in _folders("cpu"):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(*NO_LIMIT):
            quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
            if quota > 0:
                least = min(least, math.ceil(quota / period))
    return least


def free_bytes() -> float:
    """What is left of the memory allowed, page cache aside. Infinite if there is no limit."""
    least = math.inf
    for version, folder in _folders("memory"):
        limit, used = ("max", "anon") if version == 2 else ("limit_in_bytes", "total_rss")
        with suppress(*NO_LIMIT):
            allowed = int((folder / f"memory.{limit}").read_text())
            usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            least = min(least, max(allowed - int(usage[used]), 0))
    return least
