"""Results on disk, and what is read from them."""

import json
from pathlib import Path

from bench.timing import OURS

ROOT = Path(__file__).resolve().parent.parent
OUT = ROOT / "bench" / "out"


def load(name):
    path = OUT / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def merge(name, key, value):
    OUT.mkdir(exist_ok=True)
    (OUT / f"{name}.json").write_text(json.dumps(load(name) | {key: value}, indent=1))


def fastest_peer(times, without=()):
    """The fastest peer that counts towards the ratio, or None."""
    rivals = [n for n, t in times.items() if "seconds" in t and not t["floor"]]
    rivals = [name for name in rivals if name not in (OURS, *without)]
    return min(rivals, key=lambda name: times[name]["seconds"], default=None)


def ratio(times, peer):
    """How many times as fast as `peer` we are, or None."""
    if peer and "seconds" in times[OURS] and "seconds" in times[peer]:
        return times[peer]["seconds"] / times[OURS]["seconds"]
    return None


def duration(seconds):
    size, unit = next(
        u for u in [(1e-6, "µs"), (1e-3, "ms"), (1, "s")] if u[0] == 1 or seconds < 999 * u[0]
    )
    return f"{seconds / size:.3g} {unit}"


def outcome(time):
    return duration(time["seconds"]) if "seconds" in time else time["status"]


def peers(times):
    """Every peer's outcome, on one line."""

    def one(name, time):
        loose = "seconds" in time and time["loose"]
        tol = f" at tol {time['tol']:.0e}" if time.get("tol") else ""
        return f"{name} {outcome(time)}{tol}" + (f" (error {time['error']:.3g})" if loose else "")

    return "; ".join(one(name, time) for name, time in times.items() if name != OURS)
