"""Random problems against SciPy and mpmath, judged by the accuracy promise."""

import argparse
import warnings
from typing import NamedTuple

import numpy as np

import fastridge as fr
from bench import judges, oracles, results


class Finding(NamedTuple):
    seed: int
    measure: str
    error: float
    allowed: float
    notes: dict

    @property
    def failed(self):
        return not self.error <= self.allowed


def examine(seed, judge=None):
    """Everything that is measured on one problem. An exception or a warning is a failure."""
    rng, judge = np.random.default_rng(seed), judge or judges.JUDGES[seed % len(judges.JUDGES)]
    notes = {"threads": int(rng.integers(1, 4))}
    try:
        with (
            fr.threads(notes["threads"]),
            oracles.BLAS.limit(limits=1),
            warnings.catch_warnings(action="error"),
        ):
            found = list(judge(rng, notes))
    except Exception as error:
        found, notes["raised"] = [("crash", np.inf, 1.0)], repr(error)[:200]
    return [Finding(seed, f"{judge.__name__}: {what}", *sizes, notes) for what, *sizes in found]


def outcomes(seeds, judge=None):
    """For each seed, each measure's error and allowance. Failures are printed as they come."""
    record = {}
    for seed in seeds:
        findings = examine(seed, judge)
        for finding in (f for f in findings if f.failed):
            print("FAILED {} {}: {:.1e} > {:.1e} {}".format(*finding), flush=True)
        findings.sort(key=lambda f: (f.failed, f.error / f.allowed))  # a measure keeps its worst
        record[str(seed)] = {f.measure: [float(f.error), float(f.allowed)] for f in findings}
    return record


def _by_measure(record):
    groups = {}
    for measures in record.values():
        for measure, sizes in measures.items():
            groups.setdefault(measure, []).append(sizes)
    return {measure: np.array(groups[measure]).T for measure in sorted(groups)}


def summary(record):
    """One sentence, for the report."""
    failures = sum(not all(e <= a for e, a in measures.values()) for measures in record.values())
    ridge = [pair for name, pair in _by_measure(record).items() if name.startswith("ridge: coef")]
    errors, allowed = np.hstack([np.empty((2, 0)), *ridge])
    strict, beyond = allowed == judges.PROMISE, allowed != judges.PROMISE_FLOAT32
    return (
        f"{len(record):,} random problems, against SciPy and mpmath: {failures} broke the accuracy "
        f"promise. In float64 ridge, {strict.sum():,} had coefficients within "
        f"{errors[strict].max(initial=0):.1e} of the answer, and {(beyond & ~strict).sum():,} were "
        "so ill-conditioned that they were held to Householder QR's error instead."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000)
    named = {judge.__name__: judge for judge in judges.JUDGES}
    parser.add_argument("--only", choices=named, help="one judge for every seed; nothing is saved")
    options = parser.parse_args()
    seeds = range(options.start, options.start + options.count)
    record = fresh = outcomes(seeds, named.get(options.only))
    if not options.only:
        # A run from seed 0 begins a new sweep, and later chunks join it.
        record = (results.load("differential").get("seeds", {}) if options.start else {}) | fresh
        results.merge("differential", "seeds", record)
    print(f"{'':48}{'count':>7}{'worst error':>13}{'of allowed':>12}")
    for measure, (errors, allowed) in _by_measure(record).items():
        print(f"{measure:48}{len(errors):7}{errors.max():13.1e}{(errors / allowed).max():12.2g}")
    if not options.only:
        print(summary(record))
    raise SystemExit(any(not e <= a for measures in fresh.values() for e, a in measures.values()))


if __name__ == "__main__":
    main()
