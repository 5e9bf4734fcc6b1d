"""Saved and pickled results answer as the originals did."""

import dataclasses
import io
import json
import os
import pickle
import re
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastridge as fr
from fastridge._api import storage
from fastridge._problem import Problem

# Written by the first release from the cases below. Never write them again.
VERSION_1 = Path(__file__).parents[1] / "saved_v1"
VERSION_2 = VERSION_1.with_name("saved_v2")  # one case for each kind of result that it changed
VERSION_3 = VERSION_1.with_name("saved_v3")  # likewise

X = np.sin(np.arange(36.0) ** 2).reshape(12, 3)
y = X @ [1.0, -2.0, 0.0] + 0.3 * np.cos(np.arange(12.0) ** 2)
Y = np.column_stack([y, y**2])
FRAME = pd.DataFrame(X, columns=["größe $", 7, ("a", 1.5)])
EVERY_KERNEL = (
    2.0 * fr.RBF([1.0, 2.0, 3.0]) * fr.Periodic(1.0, 5.0)
    + fr.Matern(1.0, 1.5) * fr.RationalQuadratic(2.0, 0.5)
    + fr.Linear()
)
SCALES = {"prior_std": 2.0, "noise_std": 0.3}
CASES = {
    "fit": lambda: fr.solve(FRAME, y, l2=1.0),
    "fit_dual": lambda: fr.solve(X, Y, l2=1.0, route="dual"),
    "fit_lasso": lambda: fr.solve(X, y, l1=1.0),
    "fit_kernel": lambda: fr.solve(X, Y, l2=0.1, kernel=EVERY_KERNEL, standardize=True),
    "fit_linear_kernel": lambda: fr.solve(X, y, l2=0.1, kernel=fr.Linear(), route="dual"),
    "fit_sparse_kernel": lambda: fr.solve(sparse.csr_array(X), y, l2=0.1, kernel=fr.RBF(1.0)),
    "fit_polynomial": lambda: fr.solve(X, y, l2=0.1, kernel=fr.Polynomial(2), route="primal"),
    "fit_precomputed": lambda: fr.solve(X[:3] @ X[:3].T, y[:3], l2=0.1, kernel="precomputed"),
    "path_ridge": lambda: fr.ridge_path(X, Y, [1.0, 0.1]),
    "path_kernel": lambda: fr.ridge_path(X, y, [1.0, 0.1], kernel=fr.RBF(1.0)),
    "path_lasso": lambda: fr.lasso_path(FRAME, y, [5.0, 0.1]),
    "selection_ridge": lambda: fr.ridge_cv(X, Y, [9.0, 0.1], per_target=True),
    "selection_kernel": lambda: fr.ridge_cv(
        X, y, [1.0, 0.1], kernel=fr.RBF(1.0), cv=3, shuffle=False
    ),
    "selection_lasso": lambda: fr.lasso_cv(X, y, [5.0, 0.1], cv=[(range(8), range(8, 12))]),
    "posterior": lambda: fr.posterior(FRAME, y, prior_std=[1.0, np.inf, 2.0], noise_std=0.3),
    "posterior_no_intercept": lambda: fr.posterior(X, y, intercept=False, **SCALES),
    "posterior_dual": lambda: fr.posterior(X, y, route="dual", **SCALES),
    "posterior_kernel": lambda: fr.posterior(X, y, kernel=fr.RBF(1.0), **SCALES),
    "posterior_nystrom": lambda: fr.posterior(
        X, y, kernel=fr.Nystrom(fr.RBF(1.0), X[:4]), **SCALES
    ),
    "moments": lambda: fr.Moments().update(FRAME, Y),
    "moments_empty": fr.Moments,
}
NEWER_KERNEL = (
    fr.Laplacian(fr.between(0.5, 4.0)).on(["größe $", 7]) + fr.fixed(0.5) * fr.Tanimoto() + 1.0
)
MONTHS = pd.period_range("2020-01", periods=12, freq="M", name="month")
IN_VERSION_2 = {
    "fit_trend": lambda: fr.solve(FRAME, Y, l2=0.1, kernel=NEWER_KERNEL, trend=7),
    "fit_recentred": lambda: fr.solve(X + 1e3, y, l2=0.1, kernel=fr.RBF(900.0) + fr.Linear()),
    "posterior_open": lambda: fr.posterior(FRAME, Y),
    "posterior_open_dual": lambda: fr.posterior(X, y, route="dual"),
    "posterior_open_kernel": lambda: fr.posterior(X, Y, kernel=fr.Matern(1.0), trend=0),
    "posterior_updated": lambda: fr.posterior(
        X[:9], y[:9], kernel=fr.RBF(1.0), y_std=0.1, weights=np.arange(9), **SCALES
    ).update(X[9:], y[9:]),
    "posterior_series": lambda: fr.posterior(
        np.resize(X, (510, 3)) + np.arange(510)[:, None] / 99,
        np.resize(y, 510),
        kernel=(fr.Matern(1.0) + fr.Matern(0.1, 0.5)).on(1),
        trend=0,
        prior_std=0.2,
        noise_std=3.0,
    ),
    "fits_by_label": lambda: fr.solve_many(FRAME, Y, by=["b", "a"] * 6, statistics=True),
    "fits_rolling": lambda: fr.rolling(FRAME.set_axis(MONTHS), y, 8),
    "moments_weighted": lambda: fr.Moments().update(X, Y, np.arange(12)),
    "posterior_open_groups": lambda: fr.posterior(FRAME, Y, feature_groups=[0, 1, 1]),
    "selection_banded": lambda: fr.ridge_cv(X, y, [0.1, 1.0], feature_groups=[0, 1, 1]),
    "selection_relaxed": lambda: fr.lasso_cv(X, y, [0.3, 3.0], l2_ratio=[0, 1], relax=True),
}
TARGETS = pd.DataFrame(Y, columns=["y", ("y", 2)])
IN_VERSION_3 = {
    "fit_named": lambda: fr.solve(FRAME, TARGETS, l2=1.0),
    "path_named": lambda: fr.lasso_path(FRAME, TARGETS, [5.0, 0.1]),
    "moments_named": lambda: fr.Moments().update(FRAME, TARGETS),
    "selection_kernels": lambda: fr.ridge_cv(
        FRAME, TARGETS["y"], [3.0, 0.1, 0.03], kernel=[fr.RBF(1.0), fr.Polynomial(1)]
    ),
}
EVERY_CASE = CASES | IN_VERSION_2 | IN_VERSION_3


def answers(result):
    """What a result has to say, as one vector."""
    if isinstance(result, fr.Moments):
        parts = [answers((result + fr.Moments().update(X, Y)).solve(l2=1.0)), result.count]
    elif isinstance(result, fr.Fits):
        parts = [result.to_frame().to_numpy()]
    elif isinstance(result, fr.Path):
        parts = [result.penalties, *map(answers, result)]
    elif isinstance(result, fr.Selection):
        parts = [answers(result.fit), result.penalty, result.errors, result.held_out]
    elif isinstance(result, fr.Posterior):
        joint = result.predict_cov(X + 0.1, include_noise=True)
        parts = [answers(result.fit), joint, result.prior_std, result.log_evidence]
    else:
        parts = [result.predict(X + 0.1 if result.feature_names is None else FRAME.iloc[:, ::-1])]
        parts += [] if result.dual_coef is None else [result.dual_coef]
    return np.concatenate([np.ravel(part) for part in parts])


def header_of(path):
    with np.load(path, allow_pickle=False) as archive:
        return str(archive["fastridge"])


@pytest.mark.parametrize("name", EVERY_CASE)
def test_a_result_survives_saving_and_pickling(name, tmp_path):
    result = EVERY_CASE[name]()
    fr.save(tmp_path / "model", result)
    for copy in (fr.load(tmp_path / "model"), pickle.loads(pickle.dumps(result))):
        assert type(copy) is type(result)
        assert repr(copy) == repr(result)
        assert getattr(copy, "kernel", None) == getattr(result, "kernel", None)
        assert_allclose(answers(copy), answers(result), rtol=1e-13, atol=1e-14)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def as_in_version_1(name):
    """Its Nyström posteriors left what the features miss out of the training rows' noise."""
    with mock.patch.object(Problem, "with_missed", lambda problem, _: problem):
        return CASES[name]()


@pytest.mark.parametrize("name", CASES)
def test_a_version_1_file_still_gives_its_answers(name):
    assert_allclose(
        answers(fr.load(VERSION_1 / f"{name}.npz")), answers(as_in_version_1(name)), atol=1e-9
    )


@pytest.mark.parametrize(
    "name", ["fit_lasso", "path_ridge", "posterior", "selection_ridge", *IN_VERSION_2]
)
def test_a_version_2_file_still_gives_its_answers(name):
    loaded, fresh = fr.load(VERSION_2 / f"{name}.npz"), EVERY_CASE[name]()
    assert_allclose(
        answers(loaded), answers(fresh), atol=1e-9, rtol=1e-6 if "open" in name else 1e-7
    )
    if isinstance(fresh, fr.Moments):
        assert_allclose(
            loaded.posterior(**SCALES).log_evidence, fresh.posterior(**SCALES).log_evidence
        )
        return
    if name == "selection_relaxed":
        assert (loaded.l2_ratio, loaded.relax) == (fresh.l2_ratio, fresh.relax)
        return
    assert (loaded[-1] if isinstance(loaded, fr.Path | fr.Fits) else loaded).report.solver
    if name in IN_VERSION_2 and isinstance(fresh, fr.Posterior):
        assert_allclose(loaded.leave_one_out(), fresh.leave_one_out(), rtol=1e-6)


@pytest.mark.parametrize("name", IN_VERSION_3)
def test_a_version_3_file_still_gives_its_answers_and_tables(name):
    loaded, fresh = fr.load(VERSION_3 / f"{name}.npz"), IN_VERSION_3[name]()
    assert loaded.target_names == fresh.target_names
    assert_allclose(answers(loaded), answers(fresh), atol=1e-9)
    if isinstance(fresh, fr.Selection):
        assert fresh.penalty_1se != fresh.penalty
        for part in "path", "fit_1se":
            assert_allclose(*(answers(getattr(s, part)) for s in (loaded, fresh)), atol=1e-9)
    if not isinstance(fresh, fr.Moments):
        pd.testing.assert_frame_equal(loaded.to_frame(), fresh.to_frame())


def test_an_older_selection_has_all_that_needs_no_rows():
    loaded, fresh = fr.load(VERSION_1 / "selection_ridge.npz"), CASES["selection_ridge"]()
    pd.testing.assert_frame_equal(loaded.to_frame(), fresh.to_frame())
    assert loaded.fit_min is loaded.fit
    assert loaded.fit.to_frame()["effect"].isna().all()
    with pytest.raises(ValueError, match="path needs the training rows"):
        _ = loaded.path


def test_what_only_describes_a_result_is_no_reason_to_refuse_it(tmp_path):
    def own_kernel(A, B):
        return np.ones((len(A), len(B)))

    dated = pd.DataFrame(Y, columns=pd.date_range("2020", periods=2))
    fr.save(tmp_path / "a", fr.ridge_cv(X, dated, [0.1], kernel=[own_kernel, fr.RBF(2.0)]))
    loaded = fr.load(tmp_path / "a")
    assert [curve.kernel for curve in loaded.curves] == ["own_kernel", fr.RBF(2.0)]
    assert loaded.target_names == tuple(map(str, dated.columns))


def test_saved_draws_keep_their_chains_and_their_predictions(tmp_path):
    old, fresh = fr.load(VERSION_2 / "draws.npz"), fr.laplace_posterior(FRAME, y, draws=400, rng=0)
    assert (abs(old.coef - fresh.coef) < 0.5 * fresh.coef_std).all()  # another CPU draws otherwise
    values = old.draws.reshape(-1, 3) @ X.T + old.intercept_draws.reshape(-1, 1)
    assert_allclose(old.predict(FRAME.iloc[:, ::-1]), values.mean(axis=0))
    fr.save(tmp_path / "a.npz", fresh)
    for copy in fr.load(tmp_path / "a.npz"), pickle.loads(pickle.dumps(fresh)):
        assert repr(copy) == repr(fresh)
        assert_allclose(*(d.predict_interval(FRAME, include_noise=True) for d in (copy, fresh)))


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("posterior")])
def test_a_version_1_posterior_can_be_updated(name):
    loaded, fresh = fr.load(VERSION_1 / f"{name}.npz"), as_in_version_1(name)
    assert_allclose(*(answers(p.update(X[:3] + 1, y[:3])) for p in (loaded, fresh)), atol=1e-9)


def test_every_tag_has_a_saved_file_a_line_in_the_manual_and_all_its_fields():
    headers = "".join(
        map(header_of, [*VERSION_1.iterdir(), *VERSION_2.iterdir(), *VERSION_3.iterdir()])
    )
    manual = (VERSION_1.parents[1] / "docs" / "file-format.md").read_text(encoding="utf-8")
    for tag, (kind, _) in storage.RECORDS.items():
        assert f'"type": "{tag}"' in headers
        (line,) = (line for line in manual.splitlines() if line.startswith(f"| `{tag}` "))
        attributes = storage._attributes(tag)
        assert all(f"`{field}`" in line for field in attributes), tag
        if dataclasses.is_dataclass(kind):
            needed = {f.name for f in dataclasses.fields(kind)} - {
                "basis",
                "spare",
                "_refits",
            }  # no data
            needed -= {"system"} if tag == "series_belief" else set()  # it is factored again
            assert needed <= set(attributes.values()), tag


def test_a_selection_on_dask_is_saved_with_its_held_out_values(tmp_path):
    blocks = pytest.importorskip("dask.array").from_array(X, chunks=(6, 3))
    fr.save(tmp_path / "a.npz", fr.ridge_cv(blocks, y, [1.0], cv=2))
    assert_allclose(fr.load(tmp_path / "a.npz").held_out, fr.ridge_cv(X, y, [1.0], cv=2).held_out)


def test_what_cannot_be_saved_is_refused_and_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.npz"
    path.write_text("old")
    dated = FRAME.set_axis(pd.date_range("2020", periods=3), axis=1)
    for message, result in {
        "your own function": fr.solve(X, y, l2=1.0, kernel=lambda A, B: A @ B.T),
        "column names must be": fr.solve(dated, y),
        "result must be a Fit": X,
    }.items():
        with pytest.raises(TypeError, match=message):
            fr.save(path, result)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")
def test_a_process_killed_while_saving_leaves_the_old_file(tmp_path):
    # The kernel kills the child at the moment when its new file passes 1,000 bytes.
    code = """
import resource, signal, sys, fastridge as fr
result = fr.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
fr.save(sys.argv[2], result)
"""
    path = tmp_path / "a.npz"
    fr.save(path, CASES["fit"]())
    old = path.read_bytes()
    child = subprocess.run([sys.executable, "-c", code, VERSION_1 / "posterior.npz", path])
    assert child.returncode < 0
    assert [draft.stat().st_size for draft in tmp_path.glob(".*.tmp")] == [1000]
    assert path.read_bytes() == old


def test_a_truncated_or_altered_file_is_refused_or_unharmed(tmp_path):
    whole, path = (VERSION_1 / "fit.npz").read_bytes(), tmp_path / "a.npz"
    expected = answers(fr.load(VERSION_1 / "fit.npz"))
    for at in range(0, len(whole), 7):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="not a fastridge file, or is damaged"):
            fr.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            assert (answers(fr.load(path)) == expected).all()  # such as a changed timestamp
        except ValueError as error:
            assert "damaged" in str(error)


def misshapen(array):
    yield from (array[None], array.astype(complex))
    for axis in range(array.ndim):
        yield np.delete(array, -1, axis)
        yield np.concatenate([array, array], axis)


@pytest.mark.parametrize("name", CASES)
def test_an_array_of_the_wrong_shape_or_type_is_refused(name, tmp_path):
    with np.load(VERSION_1 / f"{name}.npz") as archive:
        members = dict(archive)
    pattern = r'"(\w+)": {"type": "array", "name": "(\w+)"'
    shown = ("dual_coef", "errors", "held_out", "prior_std")
    shown += ("penalt",) * name.startswith("selection")
    for field, member in re.findall(pattern, str(members["fastridge"])):
        if any(word in field for word in shown) or field in ("data", "indices", "indptr"):
            continue
        for array in misshapen(members[member]):
            np.savez(tmp_path / "a.npz", **members | {member: array})
            try:
                result = fr.load(tmp_path / "a.npz")
            except ValueError as error:
                assert "damaged" in str(error)
            else:  # a sound model of other features, since nothing else counts them
                fit = result[0] if isinstance(result, fr.Path) else getattr(result, "fit", result)
                assert fit._expansion is None and fit.n_features != 3
                assert fit.predict(np.ones(fit.n_features)).size == np.size(fit.intercept)


@pytest.mark.parametrize("name", ["fit_kernel", "fit_polynomial", "posterior_nystrom"])
def test_a_wrong_count_of_features_is_refused(name, tmp_path):
    with np.load(VERSION_1 / f"{name}.npz") as archive:
        text = str(archive["fastridge"]).replace('"n_features": 3', '"n_features": 4')
        np.savez(tmp_path / "a.npz", **dict(archive) | {"fastridge": text})
    with pytest.raises(ValueError, match="damaged"):
        fr.load(tmp_path / "a.npz")


def header(result, version=1):
    return {"fastridge": json.dumps({"version": version, "result": result})}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"X": X}, "not a fastridge file"),
        ({"fastridge": np.array([{}])}, "not a fastridge file"),
        (header({"type": "collections.Counter"}), "unknown type 'collections.Counter'"),
        (header({"type": "moments", "colour": 1}), r"unknown fields \['colour'\]"),
        (header({"type": "linear"}), "holds no result"),
        (header({"type": "moments"}, version=4), "version 4.*upgrade"),
    ],
)
def test_a_foreign_or_newer_archive_is_refused(members, message, tmp_path):
    np.savez(tmp_path / "a.npz", **members)
    with pytest.raises(ValueError, match=message):
        fr.load(tmp_path / "a.npz")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o400])
def test_a_replaced_file_keeps_its_mode_and_its_draft_is_private(mode, tmp_path, monkeypatch):
    path, plain, result = tmp_path / "a.npz", tmp_path / "plain", fr.load(VERSION_1 / "fit.npz")
    fr.save(path, result)
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode  # a new file follows the umask
    path.chmod(mode)
    drafts = []
    monkeypatch.setattr(os, "fsync", lambda file: drafts.append(os.fstat(file).st_mode))
    fr.save(path, result)
    assert [draft & 0o077 for draft in drafts] == [0]
    assert path.stat().st_mode & 0o777 == mode


def with_member(path, name, shape, values, compression):
    """A saved fit, in which this member is so many zeros under a header of this shape."""
    with zipfile.ZipFile(VERSION_1 / "fit.npz") as old, zipfile.ZipFile(path, "w") as new:
        for member in set(old.namelist()) - {name}:
            new.writestr(member, old.read(member))
        content = io.BytesIO()
        facts = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(content, facts)
        new.writestr(name, content.getvalue() + bytes(8 * values), compression)
    return path


def test_a_member_that_the_header_does_not_name_is_not_read(tmp_path):
    path = with_member(tmp_path / "a", "junk.npy", (1 << 21,), 1 << 21, zipfile.ZIP_DEFLATED)
    tracemalloc.start()
    try:
        assert fr.load(path).n_features == 3
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["fastridge.npy", "array_0.npy"])
def test_a_member_larger_than_its_file_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="is compressed"):
        fr.load(with_member(tmp_path / "a", name, (1 << 16,), 1 << 16, zipfile.ZIP_DEFLATED))
    with pytest.raises(ValueError, match="size of its shape"):
        fr.load(with_member(tmp_path / "a", name, (1 << 50,), 3, zipfile.ZIP_STORED))
