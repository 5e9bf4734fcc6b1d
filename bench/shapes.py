"""Race every public call and estimator against its fastest peer, on shapes nothing was tuned to."""

import argparse
import sys
from dataclasses import replace
from functools import cache, partial
from statistics import geometric_mean

import numpy as np

from bench import data, machine, results, tables
from bench.cases import estimators, kernels, lasso, raw, ridge, scale, selection
from bench.timing import BY_HAND, OURS, Method, race

ALLOWANCE, LONG = 1e-4, 1e-3  # seconds
METHOD = Method(pause=0.1, rounds=1, batch=0.02, grace=0.2)
# Compiling skglm and calibrating celer would take longer than the rest of the sweep.
LEFT_OUT = {"skglm", "celer", "adelie default", "glmnet default"}
TALL = ("few", "tall")
TABLES = range(500, 620)  # past those of the sweep over real tables
REAL = ("california_housing", "diamonds", "gasoline", "riboflavin", "leukemia")


@cache
def real_tables():
    return list(tables.tables(len(TABLES), TABLES.start))


class Draw:
    """Random problems; `label` collects what was drawn."""

    def __init__(self, seed):
        self.rng, self.label = np.random.default_rng(seed), []

    def size(self, low, high):
        return round(np.exp(self.rng.uniform(np.log(low), np.log(max(low, high)))))

    def maybe(self, chance, label):
        if drawn := self.rng.random() < chance:
            self.label.append(label)
        return drawn

    def pick(self, choices):
        self.label.append(choice := str(self.rng.choice(choices)))
        return choice

    def rows(self):
        rows = self.size(2, 3000) if self.rng.random() < 0.5 else 1
        self.label.append(f"{rows:,} new")
        return rows

    def linear(self, cells, make=data.linear, forms=("few", "tall", "square", "wide"), **options):
        form, short = self.rng.choice(forms), self.size(12, cells**0.5 / 2)
        long, few = self.size(3 * short, cells / short), self.size(1, 8)
        N, D = {
            "few": (self.size(30, cells / 8), few),
            "tall": (long, short),
            "square": (short, round(short * self.rng.uniform(0.9, 1.1))),
            "wide": (short, long),
        }[form]
        return self.arranged(make, N, D, **options)

    def design(self):
        """One of a real table's expansions, in raw units."""
        table = real_tables()[self.rng.integers(len(real_tables()))]
        designs = tables.designs(table)
        self.label.append(table.name)
        X = designs[self.pick(list(designs))]
        self.label.append(f"{len(X):,} × {X.shape[1]}")
        return X, table.y

    def curved(self, rows, features=40, **options):
        return self.arranged(data.smooth, self.size(30, rows), self.size(1, features), **options)

    def arranged(self, make, N, D, single=False, targets=False):
        self.label.append(f"{N:,} × {D:,}")
        T = self.size(2, 100)
        X, y = make(N, D, T) if targets and self.maybe(0.25, f"{T} targets") else make(N, D)
        dtype = np.float32 if single and self.maybe(0.25, "float32") else float
        return X.astype(dtype, "F" if self.maybe(0.4, "Fortran") else "C"), y.astype(dtype)


def any_ridge(d):
    X, y = d.linear(4e6, single=True, targets=True)
    weighted = d.maybe(0.3, "weights")
    return ridge.fit(X, y, d.rng.uniform(0.1, 3, len(X)).astype(X.dtype) if weighted else None)


def any_sparse_ridge(d):
    N, D = d.size(300, 20_000), d.size(100, 20_000)
    d.label.append(f"{N:,} × {D:,}, {(entries := d.size(2, 20) * (N + D)):,} entries")
    return ridge.fit(*data.scattered(N, D, entries))


def any_cholesky(d):
    d.label.append(f"{(n := d.size(5, 2000)):,}")
    return ridge.cholesky(n, np.float32 if d.maybe(0.3, "float32") else float)


def any_matrix(d):
    name = d.pick(["RBF", "RBF", "Polynomial", "Matern", "RationalQuadratic", "Periodic", "Sum"])
    # scikit-learn's periodic kernel is ours only in one dimension.
    return kernels.matrix(d.curved(1500, 1 if name == "Periodic" else 200, single=True)[0], name)


def any_lasso(d, fraction=None):
    X, y = d.linear(3e5, data.correlated)
    return lasso.path(X, y, 0.5 * d.maybe(0.3, "elastic net"), "K", fraction)


def any_estimator(d):
    name = d.pick(list(estimators.PARAMETERS))
    problem = d.curved(300) if "Kernel" in name else d.linear(1e5, forms=TALL)
    return estimators.drop_in(name, *problem)


def any_nystrom(d):
    X, y = d.arranged(data.smooth, d.size(6000, 30_000), d.size(1, 5))
    d.label.append(f"{(centers := d.size(100, 300))} centres")
    return kernels.held_out(X, y, centers, scale=1.0)


RAW = [("ridge", raw.fit), ("ridge_path", raw.path), ("leave-one-out", raw.leave_one_out)]
RAW += [("lasso", raw.lasso)]
CALLS = [
    *3 * [("ridge", any_ridge)],
    ("ridge on real data", lambda d: ridge.fit(*data.real(d.pick(REAL)))),
    ("sparse ridge", any_sparse_ridge),
    ("predict", lambda d: ridge.predict(*d.linear(1e6, targets=True), d.rows())),
    ("ridge_path", lambda d: ridge.path(*d.linear(1e6))),
    ("Moments", lambda d: scale.streamed(*d.linear(4e6, forms=TALL))),
    ("Cholesky", any_cholesky),
    *2 * [("kernel matrix", any_matrix)],
    ("RBF ridge", lambda d: kernels.rbf_ridge(*d.curved(1500, single=True))),
    ("cubic ridge", lambda d: kernels.cubic_ridge(*d.curved(1500, 8))),
    ("kernel predict", lambda d: kernels.predict(*d.curved(1500), d.rows())),
    ("Nyström", any_nystrom),
    ("lasso", lambda d: any_lasso(d, 1 / d.size(2, 100))),
    ("lasso_path", any_lasso),
    ("lasso_cv", lambda d: lasso.cv(*d.linear(3e4, data.correlated))),
    ("leave-one-out", lambda d: selection.leave_one_out(*d.linear(1e6))),
    ("5-fold ridge", lambda d: selection.five_fold(*d.linear(2e5, targets=True))),
    ("5-fold RBF ridge", lambda d: selection.five_fold(*d.curved(400), rbf=True)),
    ("evidence", lambda d: selection.evidence(*d.linear(1e6, forms=TALL))),
    ("Gaussian process", lambda d: selection.process_std(*d.curved(1200), d.rows())),
    *2 * [("estimator", any_estimator)],
    *[(f"{name} on a real design", lambda d, case=case: case(*d.design())) for name, case in RAW],
]


def summary(cases, worst=10):
    """A sentence, and the worst cases: failures first, and then by the time lost to a peer."""

    def lost(times, without=()):
        peer = results.fastest_peer(times, without)
        return times[OURS].get("seconds", np.inf) - (times[peer]["seconds"] if peer else 1e9)

    def mean(some, without=()):
        ratios = (results.ratio(t, results.fastest_peer(t, without)) for t in some)
        return geometric_mean([ratio for ratio in ratios if ratio] or [np.nan])

    every = list(cases.values())
    long = [t for t in every if t[OURS].get("seconds", 0) > LONG]
    behind = sum(
        lost(t, [BY_HAND]) > 0 and t[OURS].get("seconds", np.inf) > ALLOWANCE for t in every
    )
    sentence = (
        f"{len(cases)} cases: geometric mean {mean(every):.2f}× the fastest peer (target 4×), and "
        f"{mean(every, [BY_HAND]):.2f}× the fastest library that was right. On the {len(long)} "
        f"that take over 1 ms, {mean(long):.2f}× and {mean(long, [BY_HAND]):.2f}×. {behind} calls "
        f"of over 100 µs were slower than a library, and {sum(lost(t) > ALLOWANCE for t in every)} "
        f"took over 100 µs more than a peer. {sum('seconds' not in t[OURS] for t in every)} failed."
    )
    return sentence, sorted(cases, key=lambda name: -lost(cases[name]))[:worst]


def line(name, times):
    ratio = results.ratio(times, results.fastest_peer(times)) or np.nan
    return f"{ratio:6.2f}×  {name}: {results.outcome(times[OURS])}; {results.peers(times)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only calls with these in their name; not saved")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    limit = partial(parser.add_argument, action="append_const", dest="limits", default=[])
    limit("--one-thread", const="one thread", help="hold every contestant to one thread")
    limit("--avx2", const="AVX2", help="hold every contestant to AVX2")
    args = parser.parse_args()
    machine.hold_to(args.limits)
    # These variables do not reach intelex's own threads and CPU dispatch.
    left_out, cases = LEFT_OUT | ({"intelex"} if args.limits else set()), {}
    for index in range(args.count):
        (call, build), draw = CALLS[index % len(CALLS)], Draw([args.seed, index])
        if args.words and not any(word.lower() in call.lower() for word in args.words):
            continue
        try:
            case = build(draw)
        except data.MissingData:
            continue
        peers = {name: peer for name, peer in case.peers.items() if name not in left_out}
        name = f"{index}. " + ", ".join([call, *draw.label])
        cases[name] = race(replace(case, peers=peers), replace(METHOD, calibrated={}))
        print(line(name, cases[name]), flush=True)
    if not args.words:
        sweep = {"command": " ".join(["python -m bench.shapes", *sys.argv[1:]]), "cases": cases}
        results.merge("shapes", ", ".join(sorted(args.limits)) or "default", sweep)
    sentence, worst = summary(cases)
    print("\nWorst:", *(line(name, cases[name]) for name in worst), sentence, sep="\n")


if __name__ == "__main__":
    main()
