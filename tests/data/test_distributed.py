"""Dask arrays, on a real cluster of two worker processes."""

import os
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastridge as fr
from fastridge._data.distributed import _Shared

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

CHUNKS = (700, 0, 1, 1299, 0, 1000)
POLYNOMIAL = pytest.param(fr.Polynomial(2, 0.3), marks=pytest.mark.slow)
KERNELS = [None, POLYNOMIAL, fr.Nystrom(fr.RBF(3.0), 40)]
EACH_KERNEL = pytest.mark.parametrize("kernel", KERNELS, ids=["linear", "polynomial", "nystrom"])


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def local(rng):
    X = rng.standard_normal((sum(CHUNKS), 6)) + np.linspace(0, 2, sum(CHUNKS))[:, None]
    y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * rng.standard_normal(len(X))
    weights = rng.integers(0, 3, len(X)).astype(float)
    weights[700] = 0  # a whole block
    return X, y, weights


def spread(X, y, weights):
    """Uneven and empty blocks, split columns, and chunks that differ from array to array."""
    return da.from_array(X, (CHUNKS, 4)), da.from_array(y, 900), da.from_array(weights, 500)


def on_both(call, local, **options):
    return (call(X, y, weights=weights, **options) for X, y, weights in (spread(*local), local))


def assert_same(ours, expected):
    np.testing.assert_allclose(np.asarray(ours), expected, rtol=1e-9, atol=1e-9)


@EACH_KERNEL
@pytest.mark.parametrize("standardize", [False, True])
def test_solve_and_predict_match_memory(local, kernel, standardize):
    ours, expected = on_both(fr.solve, local, l2=0.5, kernel=kernel, standardize=standardize)
    lazy = ours.predict(spread(*local)[0])
    assert isinstance(lazy, da.Array)
    assert_same(lazy, expected.predict(local[0]))


@EACH_KERNEL
def test_ridge_paths_and_folds_match_memory(local, kernel):
    ours, expected = on_both(fr.ridge_path, local, l2s=[10, 0.1], kernel=kernel)
    assert_same(ours[1].predict(local[0]), expected[1].predict(local[0]))
    ours, expected = on_both(fr.ridge_cv, local, l2s=[10, 0.1], cv=3, kernel=kernel)
    assert isinstance(ours.held_out, da.Array)
    assert_same(ours.errors, expected.errors)
    assert_same(ours.held_out, expected.held_out)


@EACH_KERNEL
def test_the_posterior_matches_memory(local, kernel):
    mean = 0.2 if kernel is None else 0
    ours, expected = on_both(fr.posterior, local, prior_std=2.0, prior_mean=mean, kernel=kernel)
    assert_same(ours.log_evidence, expected.log_evidence)
    deviations = ours.predict_std(spread(*local)[0], include_noise=True)
    np.testing.assert_allclose(
        deviations, expected.predict_std(local[0], include_noise=True), rtol=1e-6
    )


def test_the_lasso_matches_memory(local):
    assert_same(*(fit.coef for fit in on_both(fr.solve, local, l1=40.0)))
    assert_same(*(path.coefs for path in on_both(fr.lasso_path, local, l1s=8)))
    assert_same(*(chosen.held_out for chosen in on_both(fr.lasso_cv, local, l1s=[50, 5], cv=3)))


def test_several_targets_and_moments_match_memory(local):
    X, y, _ = local
    Y, lazy = np.c_[y, -y, y**2], spread(*local)[0]
    expected = fr.solve(X, Y, l2=1.0)
    assert_same(fr.solve(lazy, Y, l2=1.0).predict(lazy), expected.predict(X))
    assert_same(fr.Moments().update(lazy, Y).solve(l2=1.0).coef, expected.coef)


@EACH_KERNEL
def test_unknown_chunk_sizes_give_the_same_fit(local, kernel):
    X, y, _ = spread(*local)
    keep, kept = X[:, 0] > 0.5, local[0][:, 0] > 0.5
    X, y = X[keep], y[keep]
    fit = fr.solve(X, y, l2=1.0, kernel=kernel)
    assert np.isnan(X.shape[0])  # the caller's array is as it was
    expected = fr.solve(local[0][kept], local[1][kept], l2=1.0, kernel=kernel)
    assert_same(fit.predict(X), expected.predict(local[0][kept]))


@pytest.mark.parametrize(
    "gap, method", [(1e-4, "cholesky+refinement"), (0, "cholesky qr"), (3e-10, "qr")]
)
def test_hard_problems_keep_their_accuracy(local, gap, method):
    X = local[0]
    X[:, 3] += 1e8
    X[:, 5] = X[:, 4] + gap * X[:, 5]
    ours, expected = on_both(fr.solve, local)
    assert ours.report.method.startswith(method)
    np.testing.assert_allclose(ours.coef, expected.coef, rtol=1e-11)


def test_rows_never_reach_the_client(local, client, monkeypatch):
    X, y, weights = client.persist(spread(*local))
    sizes, gather = [], client.gather

    def measured(*args, **options):
        result = gather(*args, **options)
        sizes.append(len(distributed.protocol.pickle.dumps(result)))
        return result

    monkeypatch.setattr(client, "gather", measured)
    fr.ridge_cv(X, y, cv=3, weights=weights)
    fr.posterior(X, y, weights=weights)
    assert 0 < max(sizes) < local[1].nbytes / 3


def test_a_worker_may_die_in_the_middle_of_a_fit(local, client, tmp_path):
    X, y, _ = spread(*local)
    marker = str(tmp_path / "killed")

    def die_once(block):
        if len(block) == 1000 and not Path(marker).exists():
            Path(marker).touch()
            os.kill(os.getpid(), 9)
        return block

    fit = fr.solve(X.rechunk({1: -1}).map_blocks(die_once, dtype=float), y, l2=1.0)
    assert Path(marker).exists()
    assert_same(fit.coef, fr.solve(*local[:2], l2=1.0).coef)
    client.wait_for_workers(2)


def test_a_bad_value_is_located_across_blocks(local):
    local[0][2500, 3] = np.nan
    with pytest.raises(ValueError, match="NaN in row 2500, column 3"):
        fr.solve(*spread(*local)[:2], l2=1.0)


@pytest.mark.parametrize(
    "call, alternative",
    [
        (lambda X, y: fr.solve(X, y, l2=1.0, kernel=fr.RBF(1.0)), "Nystrom"),
        (lambda X, y: fr.ridge_cv(X, y, cv=3, kernel=fr.RBF(1.0)), "Nystrom"),
        (lambda X, y: fr.posterior(X, y, kernel=fr.RBF(1.0)), "Nystrom"),
        (lambda X, y: fr.solve(X, y, l2=1.0, route="dual"), "primal"),
        (lambda X, y: fr.solve(X, y, l2=1.0, check=True), "sample"),
        (lambda X, y: fr.ridge_cv(X, y), "cv=5"),
    ],
)
def test_what_cannot_be_distributed_is_refused_with_its_alternative(local, call, alternative):
    with pytest.raises(ValueError, match=f"cannot be distributed.*{alternative}"):
        call(*spread(*local)[:2])


@pytest.fixture
def frames(local):
    """A table of mixed types, and the same in Dask, with an empty partition."""
    X, y, weights = local
    table = pd.DataFrame({"a": X[:, 0], "n": X[:, 1].round(), "b": X[:, 2] > 1, "y": y})
    table = table.assign(w=weights).astype({"n": "Int64"})
    lazy = pytest.importorskip("dask.dataframe").from_pandas(table, 5)
    kept = lazy.map_partitions(lambda part: part.loc[part.index // 600 != 1])
    return kept, table[table.index // 600 != 1]


def test_a_frame_is_read_lazily_and_by_name(frames):
    names = ["a", "n", "b"]
    ours, expected = (fr.solve(f[names], f["y"], l2=1.0, weights=f["w"]) for f in frames)
    assert ours.feature_names == tuple(names)
    assert_same(ours.coef, expected.coef)
    lazy = ours.predict(frames[0][names[::-1]])
    assert isinstance(lazy, da.Array)
    assert_same(lazy, expected.predict(frames[1][names]))
    with pytest.raises(ValueError, match=r"missing \['b'\], unexpected \['w'\]"):
        ours.predict(frames[0][["a", "n", "w"]])
    with pytest.raises(ValueError, match="cannot be distributed"):
        fr.solve(frames[0][names], frames[0]["y"], l2=1.0, route="dual")


def test_a_series_serves_as_x_y_and_groups(frames):
    lazy, table = frames
    assert_same(*(fr.solve(f["a"], g["y"]).coef for f, g in (frames, frames[::-1])))
    ours, expected = (fr.ridge_cv(f[["a"]], f["y"], [1.0], groups=f["w"]) for f in (lazy, table))
    assert_same(ours.errors, expected.errors)


def test_a_frames_bad_column_is_named(frames):
    lazy = frames[0]
    with pytest.raises(TypeError, match="column 'n' is String"):
        fr.solve(lazy.astype({"n": "string"}), lazy["y"])
    with pytest.raises(ValueError, match=r"NaN in row \d+, column 'n'"):
        fr.solve(lazy.assign(n=lazy["n"].where(lazy["a"] < 2)), lazy["y"])


def test_xarray_over_dask_stays_lazy(local):
    labelled, (X, y, _) = pytest.importorskip("xarray").DataArray, spread(*local)
    lazy = fr.solve(labelled(X), labelled(y)).predict(labelled(X))
    assert isinstance(lazy, da.Array)
    assert_same(lazy, fr.solve(*local[:2]).predict(local[0]))


@pytest.mark.parametrize("place, name", list(enumerate(["X", "y", "weights"])))
@pytest.mark.parametrize("rest_is_lazy", [False, True])
def test_a_masked_value_is_located(local, place, name, rest_is_lazy):
    masked = np.ma.array(local[place])
    masked[2500] = np.ma.masked
    arrays = list(spread(*local) if rest_is_lazy else local)
    arrays[place] = da.from_array(masked, 400 if place else (400, 4))
    for call in fr.solve, fr.posterior, partial(fr.lasso_cv, l1s=[5.0], cv=2):
        with pytest.raises(ValueError, match=f"{name} has a masked value in row 2500"):
            call(*arrays[:2], weights=arrays[2])


def test_a_shared_function_travels_as_it_was_before_any_worker_ran_it():
    seen = []
    arrived = pickle.loads(pickle.dumps(_Shared(lambda x: seen.append(x) or len(seen))))
    assert [arrived.function(0), arrived.function(0)] == [1, 2]
    assert pickle.loads(pickle.dumps(arrived)).function(0) == 1
