"""The one timing routine: warm up, check the answer, then alternate the contestants."""

import ctypes
import gc
import signal
import statistics
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import psutil
from numba.core.event import install_recorder

OURS, BY_HAND = "fastridge", "by hand"
SLOW = 1.5  # seconds; a call this long is timed once
WEIGH_TWICE = 10  # seconds; the second call's memory leaves out loading the compiled code
PATIENCE = 120  # seconds for a peer that has no faster peer before it


@dataclass(frozen=True)
class Entry:
    """A contestant that needs more than a bare function."""

    run: Callable[..., Any]
    prepare: Callable[[], Any] = lambda: None  # before every call, untimed
    tolerances: tuple[float, ...] = ()  # loosest first; `run` takes one
    floor: float = 0  # if set, outside the ratio, but we must be this many times as fast
    loose: bool = False  # its error is reported, and not held against it
    error: Callable[[Any], float] | None = None  # where it solves another problem than the case


@dataclass(frozen=True)
class Case:
    ours: Entry | Callable[[], Any]
    peers: dict[str, Entry | Callable[[], Any]]  # likely fastest first, so cut-offs come early
    error: Callable[[Any], float]
    tolerance: float = 1e-8
    flops: float | None = None
    error_name: str | None = None  # set where the error is itself a figure to report


@dataclass(frozen=True)
class Method:
    pause: float = 0.2  # lets the last contestant's idle threads stop spinning
    rounds: int = 3
    batch: float = 0.08  # seconds of calls in a round
    grace: float = 0.5  # no peer is cut off sooner
    memory: bool = False
    calibrated: dict[str, float] = field(default_factory=dict)  # by peer; updated in place


class Timed(NamedTuple):
    """Returned by a contestant that keeps its own time."""

    seconds: float
    answer: Any


class NotInstalled(Exception):
    pass


class CutOff(BaseException):
    """Not an Exception, so that no peer swallows it."""


def library(module, run, **options):
    """An entry for an optional package, which `run` receives as its first argument."""

    def prepare():
        try:
            import_module(module)
        except ImportError as error:
            raise NotInstalled from error

    return Entry(lambda *tol: run(sys.modules[module], *tol), prepare, **options)


def entry(contestant):
    return contestant if isinstance(contestant, Entry) else Entry(contestant)


def distance(answer, truth):
    return np.linalg.norm(answer - truth) / (np.linalg.norm(truth) or 1)


def race(case, method):
    """Each contestant's `seconds` and `error`, or the `status` that says why it has no time."""
    entries = {name: entry(run) for name, run in {OURS: case.ours, **case.peers}.items()}
    rivals = [name for name in case.peers if not entries[name].floor]
    results = {}

    def best():
        return min([np.inf, *(results.get(name, {}).get("seconds", np.inf) for name in rivals)])

    with warnings.catch_warnings(action="ignore"):
        for name, contestant in entries.items():
            limit = np.clip(min(4 * best(), best() + 5), method.grace, PATIENCE)
            results[name] = _qualify(name, contestant, case, method, 0 if name == OURS else limit)
            results[name] |= {"floor": contestant.floor, "loose": contestant.loose}
        again = [name for name in entries if results[name].get("seconds", SLOW) < SLOW]
        for _ in range(method.rounds):
            for name in again:
                time.sleep(method.pause)
                seconds = _batch(entries[name], results[name]["tol"], method.batch)
                results[name]["seconds"] = min(results[name]["seconds"], seconds)
            again = [n for n in again if n not in rivals or results[n]["seconds"] < 3 * best()]
    return results


def _qualify(name, contestant, case, method, limit):
    """The warm-up, at ever tighter tolerances until the answer is right."""
    start, weigh = method.calibrated.get(name, np.inf), method.memory and name == OURS
    for tol in [tol for tol in contestant.tolerances if tol <= start] or [None]:
        if tol:
            method.calibrated[name] = tol
        result = {"tol": tol}
        try:
            with _peak_memory(result, weigh):
                seconds, answer = _first_call(contestant, tol, limit)
            if weigh and seconds < WEIGH_TWICE:
                with _peak_memory(result, weigh):
                    _call(contestant, tol)
            result["error"] = float((contestant.error or case.error)(answer))
        except CutOff:
            return result | {"status": f"over {limit:.2g} s"}
        except NotInstalled:
            return {"status": "not run"}
        except Exception as error:
            return {"status": f"failed: {type(error).__name__}: {error}".splitlines()[0][:120]}
        if contestant.loose or result["error"] <= case.tolerance:
            return result | {"seconds": seconds}
    return result | {"status": f"inaccurate ({result['error']:.1e})"}


def _first_call(contestant, tol, limit):
    """One call, repeated until Numba compiles nothing during it."""
    while True:
        contestant.prepare()
        with install_recorder("numba:compile") as compiles:
            try:
                with _alarm(limit, compiles.buffer):
                    timed = _call(contestant, tol)
            except CutOff:
                if not compiles.buffer:
                    raise
        if not compiles.buffer:
            return timed


def _batch(contestant, tol, seconds):
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        contestant.prepare()
        times.append(_call(contestant, tol).seconds)
    return statistics.median(times)


def _call(contestant, tol):
    run, arguments = contestant.run, (tol,) if tol else ()
    start = time.perf_counter()
    answer = run(*arguments)
    seconds = time.perf_counter() - start
    return answer if isinstance(answer, Timed) else Timed(seconds, answer)


@contextmanager
def _alarm(seconds, compiles):
    def ring(*_):
        # An exception inside the compiler would leave it in a broken state.
        if 2 * sum(event.is_start for _, event in compiles) == len(compiles):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise CutOff

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def _peak_memory(result, wanted):
    """Record the peak resident size, in GB above where it stood, sampled every 5 ms."""
    if not wanted:
        yield
        return
    gc.collect()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # or reuse of freed pages would go uncounted
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        yield
    finally:
        done.set()
    result["memory"] = (max(sizes) - sizes[0]) / 1e9
