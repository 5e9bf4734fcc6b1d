"""What is timed, and the target for each row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from bench import results
from bench.cases import (
    cliffs,
    estimators,
    kernels,
    lasso,
    many,
    priors,
    processes,
    ridge,
    scale,
    selection,
)
from bench.data import correlated, linear, real, scattered, smooth
from bench.timing import OURS, Case


@dataclass(frozen=True)
class Row:
    name: str
    build: Callable[[], Case]
    target: float | None = None  # times as fast as the fastest peer
    hand: bool = False  # "by hand" counts towards that; otherwise we must only match it
    memory: float | None = None  # GB above the data
    share: float | None = None  # of the float64 FMA limit

    def findings(self, record):
        """Each figure of a row beside its target, and whether that is met."""
        times, ours = record["times"], record["times"][OURS]
        if "seconds" not in ours:
            return [("no time", False)]
        found = []

        def add(text, target, goal, met):
            found.append((f"{text} (target {goal})", met) if target else (text, True))

        peer = results.fastest_peer(times)
        floors = {name: time["floor"] for name, time in times.items() if time["floor"]}
        for name, target in {peer: self.target, **floors}.items():
            if ratio := results.ratio(times, name):
                add(
                    f"{ratio:.2f}× {name}",
                    target,
                    f"{round(target or 0, 2):g}×",
                    ratio >= (target or 0),
                )
        if self.target and not peer:
            found.append(("no peer to compare with", False))
        if share := record.get("share"):
            add(
                f"{share:.0%} of peak",
                self.share,
                f"{self.share or 0:.0%}",
                share >= (self.share or 0),
            )
        if self.memory:
            add(
                f"{ours['memory']:.2f} GB",
                True,
                f"{self.memory:.2g}",
                ours["memory"] <= self.memory,
            )
        if record["error_name"]:
            found.append((f"{record['error_name']} {ours['error']:.3g}", True))
        return found


def sized(label, case, make, N, D, target=None, *, options=None, **goals):
    """A row on made-up data."""
    name = f"{label}, {N:,} × {D:,}"
    return Row(name, lambda: case(*make(N, D), **options or {}), target, **goals)


def on(label, case, name, target=None, *, options=None, **goals):
    """A row on real data."""
    return Row(f"{label}, {name}", lambda: case(*real(name), **options or {}), target, **goals)


def dense_ridge(N, D, target, hand=False, order="C"):
    def make(N, D):
        X, y = linear(N, D)
        return X.copy(order), y

    # Half of X shows that it was not copied whole; the factor comes on top.
    memory = (4 * N * D + 8 * min(N, D) ** 2) / 1e9 if N * D > 1e6 else None
    label = "Ridge" if order == "C" else "Ridge, Fortran order"
    return sized(label, ridge.fit, make, N, D, target, hand=hand, memory=memory)


def matrix(name, N, D, target):
    return sized(f"{name} matrix", lambda X, _: kernels.matrix(X, name), smooth, N, D, target)


def tenfold(label, case, make, N, D, growth, memory):
    def build():
        return scale.grown(case(*make(N // 10, D)), case(*make(N, D)), growth)

    return Row(f"{label}, tenfold to {N:,} × {D:,}", build, 0.8, memory=memory)


def on_avx2(row):
    """Without intelex and tinygp, which cannot be held to it."""

    def build():
        case = row.build()
        peers = {
            name: peer for name, peer in case.peers.items() if name not in ("intelex", "tinygp")
        }
        return replace(case, peers=peers, flops=None)

    return replace(row, name=f"AVX2: {row.name}", build=build)


def nystrom(X, y):
    return kernels.held_out(X, y, centers=1000)


def with_test_rows(N, D):
    return smooth(N + 4000, D)


def huge_sparse(N, D):
    return scattered(N, D, 20_000_000)


NET, C_ORDER = {"l2_ratio": 0.5}, {"order": "C"}
KIN40K = {"scale": 1.5, "l2": 0.01}
TEN_PERCENT_LONGER = 1 / 1.1

# fmt: off
TABLES = {
    "A. Ridge and Cholesky": [
        dense_ridge(100, 10, 2, hand=True),
        dense_ridge(1000, 50, 2, hand=True),
        dense_ridge(1_000_000, 20, 4),
        dense_ridge(200_000, 100, 3),
        dense_ridge(20_000, 1000, 2),
        dense_ridge(500, 20_000, 2),
        dense_ridge(4000, 4000, 1.5, hand=True),
        on("Sparse ridge", ridge.fit, "we8there", 2),
        *[Row(f"Cholesky, {n:,}", partial(ridge.cholesky, n), 1.2, share=0.8 if n >= 4000 else None)
          for n in (256, 1000, 4000, 10_000)],
    ],
    "B. Kernels": [
        matrix("RBF", 2000, 10, 6),
        matrix("RBF", 10_000, 20, 6),
        matrix("Polynomial", 5000, 20, 5),
        matrix("RBF", 5000, 500, 2),
        sized("RBF ridge", kernels.rbf_ridge, smooth, 200, 5, 2, hand=True),
        sized("RBF ridge", kernels.rbf_ridge, smooth, 2000, 10, 4, hand=True),
        sized("Cubic kernel ridge", kernels.cubic_ridge, smooth, 8000, 8, 2, hand=True),
        sized("Predict 20,000 rows", kernels.predict, smooth, 5000, 20, 6,
              options={"rows": 20_000}, memory=0.1),
    ],
    "C. Lasso": [
        on("Lasso path", lasso.path, "leukemia", 2),
        on("Lasso path", lasso.path, "riboflavin", 2),
        on("Lasso path", lasso.path, "diamonds", 2),
        sized("Lasso path", lasso.path, correlated, 1000, 20_000, 8),
        sized("Lasso path", lasso.path, correlated, 50_000, 500, 1.5),
        sized("Lasso at 1/10", lasso.path, correlated, 1000, 20_000, 3, options={"fraction": 0.1}),
        sized("Lasso at 1/100", lasso.path, correlated, 1000, 20_000, 3,
              options={"fraction": 0.01}),
        on("5-fold lasso", lasso.cv, "we8there", 10),
    ],
    "D. Choosing a penalty, and Bayes": [
        sized("Leave-one-out", selection.leave_one_out, linear, 100_000, 100, 3, hand=True),
        sized("Leave-one-out", selection.leave_one_out, linear, 10_000, 1000, 1.2, hand=True),
        sized("Leave-one-out", selection.leave_one_out, linear, 500, 20_000, 2),
        sized("5-fold ridge, 2,000 targets", selection.five_fold, partial(linear, targets=2000),
              5000, 1000, 10),
        sized("5-fold RBF ridge", selection.five_fold, smooth, 3000, 10, 4, options={"rbf": True}),
        sized("Evidence fit", selection.evidence, linear, 100_000, 100, 3, hand=True),
        sized("Evidence fit", selection.evidence, linear, 10_000, 1000, 1.2, hand=True),
        sized("Gaussian process, learnt", selection.learn_process, smooth, 1500, 5, 10),
    ],
    "E. Scale": [
        sized("RBF ridge", kernels.rbf_ridge, smooth, 10_000, 20, 2, hand=True, memory=0.5),
        on("Exact RBF ridge", kernels.rbf_ridge, "kin40k", memory=7, share=1),
        sized("Nyström, 1,000 centres", nystrom, with_test_rows, 200_000, 10, 2.5, memory=0.3),
        Row("Streamed, 100,000,000 × 50", lambda: scale.streamed(*linear(2_000_000, 50), 50), 0.8,
            memory=0.1),
        Row("On Dask, 100,000,000 × 50", lambda: scale.on_dask(*linear(2_000_000, 50), 50), 0.8,
            memory=0.5),
    ],
    "G. Other layouts and penalties": [
        dense_ridge(200_000, 100, 3, order="F"),
        dense_ridge(500, 20_000, 2, order="F"),
        on("Lasso path", lasso.path, "gasoline", 2),
        on("Elastic net path", lasso.path, "leukemia", 2, options=NET),
        sized("Elastic net path", lasso.path, correlated, 50_000, 500, 1.5, options=NET),
        on("Lasso path, C order", lasso.path, "leukemia", 2, options=C_ORDER),
        sized("Lasso path, C order", lasso.path, correlated, 50_000, 500, 1.5, options=C_ORDER),
    ],
    "H. Estimators and frames": [
        *[sized(f"{name} estimator", partial(estimators.overhead, name), linear, N, D,
                TEN_PERCENT_LONGER)
          for name, N, D in [("Ridge", 1_000_000, 20), ("Ridge", 500, 20_000),
                             ("RidgeCV", 100_000, 100), ("Lasso", 1000, 20_000),
                             ("BayesianRegressor", 100_000, 100), ("KernelRidge", 2000, 10)]],
        *[sized(f"Ridge on {package}", partial(estimators.frame, package), linear, 200_000, 100,
                TEN_PERCENT_LONGER)
          for package in ("pandas", "polars")],
        *[sized(f"{name} estimator", partial(estimators.drop_in, name), linear, 100, 10, 3)
          for name in estimators.PARAMETERS],
    ],
    "K. Cliffs": [
        Row("Wide ridge_cv with an unpenalised column", cliffs.free_column),
        Row("Wide ridge_cv with a repeated row", cliffs.repeated_row),
        Row("A near-duplicate column, 2,000 targets", cliffs.near_duplicate),
        Row("Leave-one-out with 20 cells of 1e9", cliffs.far_cells),
        Row("Least squares on full sets of dummies and raw columns", cliffs.raw_dummies),
        Row("5-fold ridge on full sets of dummies", cliffs.dummy_sets),
        Row("8,000 one-hot ids and a raw column", cliffs.ids_and_a_price),
        Row("A process's scales at 4,001 rows", cliffs.one_more_row),
        Row("Walk-forward ridge_cv, 2,000 splits", cliffs.walk_forward),
        # As float32 it takes 0.12 GB, and the rest is for XXᵀ.
        Row("int8 X, 30 MB", cliffs.small_integers, memory=0.15),
        Row("One-row predict on polars, 300 columns", cliffs.polars_row),
        Row("One-row predict of an unpickled model", cliffs.unpickled),
    ],
    "V. Every contestant held to AVX2": [
        *[on_avx2(dense_ridge(N, D, target, hand=True, order="F"))
          for N, D, target in [(200_000, 100, 4), (500, 20_000, 2)]],
        on_avx2(sized("RBF ridge", kernels.rbf_ridge, smooth, 2000, 10, 4, hand=True)),
        on_avx2(sized("Leave-one-out", selection.leave_one_out, linear, 10_000, 1000, 1.5,
                      hand=True)),
        on_avx2(Row("Gaussian process, learnt, 1,000 rows of kin40k",
                    lambda: selection.learn_process(*real("kin40k", 1000)), 10)),
    ],
    "M. Many small fits": [
        *[Row(f"{B:,} fits, {N} × {D}", partial(many.stack, B, N, D), target)
          for B, N, D, target in [(50_000, 50, 5, 6), (2000, 250, 30, 4)]],
        Row("A slope for each of 100,000 labels", partial(many.slopes, 2_000_000, 100_000), 2),
        sized("Window of 252", many.window, linear, 1_000_000, 5, 15),
        sized("Half-life of 100", many.half_life, linear, 1_000_000, 5, 10),
        sized("compiled.ridge", many.from_numba, linear, 100, 10, 1),
    ],
    "P. Priors with structure": [
        Row("A prior for 3 groups, 1,500 × 150", partial(priors.learnt_groups, 1500, 150), 10),
        Row("The same with 100 targets, by evidence",
            partial(priors.learnt_groups, 1500, 150, (100,), draws=20), 40),
        Row("The same with 100 targets, by ridge_cv",
            partial(priors.learnt_groups, 1500, 150, (100,), by_cv=True, draws=20), 20),
        Row("A prior for 3 groups, 1,000 × 7,200",
            partial(priors.learnt_groups, 1000, 7200, draws=6), 30),
        Row("A prior for each feature, 2,000 × 500", partial(priors.relevance, 2000, 500), 15),
        Row("Group lasso path, 500 × 10,000", partial(priors.group_path, 500, 10_000), 2),
        Row("Group lasso path, 20,000 × 50 splines", partial(priors.spline_path, 20_000, 50), 10),
        Row("Multi-task path, 300 × 3,000 × 20", partial(priors.multi_task_path, 300, 3000, 20), 4),
        Row("Bounded least squares, 10,000 × 300", partial(priors.bounded, 10_000, 300), 8),
        *[Row(f"Laplace posterior, 1,000 effective draws of {terms} terms",
              partial(priors.laplace, terms > 10), 30) for terms in (10, 64)],
    ],
    "Q. Gaussian processes": [
        sized("Add a row, then predict", processes.add_row, smooth, 1025, 6, 200),
        sized("Mean, deviation and gradients", processes.gradients, smooth, 1000, 6, 10),
        sized("Laplacian matrix", processes.laplacian, smooth, 2000, 100, 5),
        sized("Tanimoto matrix", processes.tanimoto, smooth, 2000, 100, 2),
        Row("Matérn posterior of 1,000,000 uneven times", partial(processes.series, 10**6), 2),
        Row("Its deviations at 5,000 times", partial(processes.series_deviations, 5000), 500),
        Row("Learning 8 length scales from kin40k, 512 centres",
            partial(processes.learnt_nystrom, "kin40k", 512, 5), 1),
    ],
    "S. Slow rows": [
        sized("Lasso path, C order", lasso.path, correlated, 1000, 20_000, 8, options=C_ORDER),
        sized("Elastic net path", lasso.path, correlated, 1000, 20_000, 8, options=NET),
        # The matrix takes 0.244 GB, and the limit is three times that.
        sized("Sparse lasso path", lasso.sparse_path, huge_sparse, 200_000, 1_000_000, memory=0.73),
        sized("Sparse ridge", ridge.fit, huge_sparse, 200_000, 1_000_000, 1, memory=0.73),
        sized("Exact RBF ridge", kernels.rbf_ridge, smooth, 47_000, 8,
              options={"checked_rows": 47_000}, memory=10),
        on("Held-out error, exact", kernels.held_out, "kin40k", options=KIN40K, memory=7),
        *[on(f"Held-out error, {M:,} centres", kernels.held_out, "kin40k",
             options=KIN40K | {"centers": M}) for M in (1000, 4000)],
        tenfold("Ridge", ridge.fit, linear, 2_000_000, 100, 10, memory=0.1),
        tenfold("RBF ridge", kernels.rbf_ridge, smooth, 20_000, 10, 1000, memory=2),
        tenfold("Nyström", nystrom, with_test_rows, 2_000_000, 10, 10, memory=0.3),
    ],
}
# fmt: on
