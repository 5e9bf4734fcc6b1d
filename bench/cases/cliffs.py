"""A small change in the data should cost at most 3 times its plain neighbour."""

import pickle
from functools import partial

import numpy as np
from scipy import sparse

import fastridge as fr
from bench import data
from bench.timing import Case, Entry, distance

NEIGHBOUR = 1 / 3  # the least ratio of its time to ours


def _case(awkward, plain):
    """The sweeps judge such answers. Here they need only be finite."""

    def error(result):
        return float(not np.isfinite(getattr(result, "fit", result).intercept).all())

    return Case(awkward, {"its plain neighbour": Entry(plain, floor=NEIGHBOUR)}, error)


def _changed(call, X, odd, y):
    return _case(lambda: call(odd, y), lambda: call(X, y))


def free_column():
    X, y = data.linear(900, 9000)
    factors = np.r_[0, np.ones(8999)]
    return _case(lambda: fr.ridge_cv(X, y, penalty_factor=factors), lambda: fr.ridge_cv(X, y))


def repeated_row():
    X, y = data.linear(300, 3000)
    return _changed(fr.ridge_cv, X, X[[0, *range(299)]], y)


def near_duplicate():
    X, Y = data.linear(5000, 50, 2000)
    odd = np.column_stack([X[:, 1] + 1e-5 * X[:, 0], X[:, 1:]])
    return _changed(lambda X, Y: fr.solve(X, Y, l2=1e-6), X, odd, Y)


def far_cells():
    X, y = data.linear(5000, 200)
    odd = X.copy()
    odd[range(20), range(20)] = 1e9
    return _changed(lambda X, y: fr.ridge_cv(X, y, [0.1, 1, 10]), X, odd, y)


def _one_hot(N, levels, sets):
    codes = np.random.default_rng(0).integers(levels, size=(N, sets)) + levels * np.arange(sets)
    return sparse.csr_array((np.ones(codes.size), codes.ravel(), sets * np.arange(N + 1)))


def dummy_sets():
    odd, y = _one_hot(15_000, 100, 4), data.linear(15_000, 1)[1]
    return _changed(lambda X, y: fr.ridge_cv(X, y, cv=5), odd[:, np.arange(400) % 100 > 0], odd, y)


def ids_and_a_price():
    ids, (x, y) = _one_hot(100_000, 8000, 1), data.linear(100_000, 1)
    odd = sparse.hstack([ids, sparse.csr_array(5e4 + 1e4 * x)], format="csr")
    return _changed(lambda X, y: fr.solve(X, y, l2=1.0), ids, odd, y)


def one_more_row():
    (X, y), kernel = data.smooth(4001, 5), fr.RBF(2.0)
    return _case(*(lambda n=n: fr.posterior(X[:n], y[:n], kernel=kernel) for n in (4001, 4000)))


def walk_forward():
    (X, y), l2s, ends = data.linear(2250, 10), np.geomspace(0.1, 100, 10), range(250, 2250)
    splits = [(np.arange(end), [end]) for end in ends]

    def by_paths():
        return [fr.ridge_path(X[:end], y[:end], l2s)[0] for end in ends][-1]

    return _case(lambda: fr.ridge_cv(X, y, l2s, cv=splits), by_paths)


def raw_dummies():
    X, y = data.linear(15_000, 20)
    odd = np.hstack([_one_hot(15_000, 50, 4).toarray(), X * np.geomspace(1, 1e6, 20)])
    plain = np.delete(odd, np.s_[:200:50], axis=1)
    return _changed(fr.solve, plain, odd, y)


def small_integers():
    X = np.random.default_rng(0).integers(3, size=(1000, 30_000), dtype=np.int8)
    return _changed(partial(fr.solve, l2=1.0), X.astype(float), X, data.linear(1000, 1)[1])


def _one_row(awkward, plain):
    peers = {"its plain neighbour": Entry(plain, floor=NEIGHBOUR)}
    return Case(awkward, peers, lambda values: distance(values, plain()))


def polars_row():
    import pandas as pd
    import polars as pl

    X, y = data.linear(1000, 300)
    columns = {f"x{j}": x for j, x in enumerate(X.T)}
    fit = fr.solve(pd.DataFrame(columns), y)
    return _one_row(*(partial(fit.predict, kind.DataFrame(columns)[:1]) for kind in (pl, pd)))


def unpickled():
    X, y = data.linear(1000, 300)
    fit = fr.solve(X, y)
    return _one_row(*(partial(f.predict, X[:1]) for f in (pickle.loads(pickle.dumps(fit)), fit)))
