import os
import tracemalloc
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import settings

import fastridge as fr

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

DATA = Path(os.environ.get("FASTRIDGE_DATA", Path(__file__).parents[2] / "shared" / "data"))
MAX_WORKERS = 4  # each has to load or compile most of the engine


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Benchmarks run in one process, and so do tests that are picked by file."""
    if config.getoption("benchmark_only") or all(".py" in arg for arg in config.args):
        return 0
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin
    return min(numba.config.NUMBA_DEFAULT_NUM_THREADS, MAX_WORKERS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def data_file():
    """The path of a file of real data. Tests that need one skip when it is absent."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in {DATA}")
        return DATA / name

    return find


@pytest.fixture
def real_data(data_file):
    """X and y of a set that is stored as one .npz file."""

    def load(name):
        with np.load(data_file(f"{name}.npz")) as stored:
            return stored["X"].astype(float), stored["y"].astype(float)

    return load


@pytest.fixture
def problem(rng):
    """Makes a noisy linear X and y, and uneven weights."""

    def make(N, D, *targets):
        X = rng.normal(size=(N, D))
        y = X @ rng.normal(size=(D, *targets)) + 0.5 * rng.normal(size=(N, *targets)) + 3
        return X, y, rng.uniform(0.5, 2, N)

    return make


@pytest.fixture(params=[(40, 6), (12, 30)], ids=["tall", "wide"])
def tall_or_wide(request, problem):
    return problem(*request.param)


@pytest.fixture(scope="session")
def assert_close():
    """Asserts one shape, and a distance that is small beside the expected answer's norm."""

    def check(found, expected, tolerance=1e-10):
        assert np.shape(found) == np.shape(expected)
        error, size = (
            np.linalg.norm(np.ravel(v)) for v in (np.subtract(found, expected), expected)
        )
        assert error <= tolerance * size, f"the error is {error:.1e}, beside a norm of {size:.1e}"

    return check


@pytest.fixture
def peak_bytes():
    """The most memory that a function allocates, once a first call has compiled what it needs."""

    def measure(function):
        function()
        tracemalloc.start()
        try:
            function()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure


def _by_posterior(X, y, l2, **model):
    with np.errstate(divide="ignore"):
        return fr.posterior(X, y, prior_std=np.power(l2, -0.5), noise_std=1, **model).fit


def _by_grid(call):
    def fit(X, y, l2, **model):
        if np.ndim(l2):
            return call(X, y, [1.0], penalty_factor=l2, **model)
        return call(X, y, [l2], **model)

    return fit


def _by_moments(X, y, l2, weights=None, **model):
    return fr.Moments().update(X, y, weights).solve(l2=l2, **model)


RIDGE_CALLS = {
    "solve": lambda X, y, l2, **model: fr.solve(X, y, l2=l2, **model),
    "ridge_path": _by_grid(lambda *args, **model: fr.ridge_path(*args, **model)[0]),
    "ridge_cv": _by_grid(lambda *args, **model: fr.ridge_cv(*args, cv=3, **model).fit),
    "posterior": _by_posterior,
}
ROUTED_CALLS = {
    f"{name}-{route}": partial(call, route=route)
    for name, call in RIDGE_CALLS.items()
    for route in ("primal", "dual")
} | {"Moments": _by_moments}


@pytest.fixture(params=RIDGE_CALLS)
def fit_kernel(request):
    """(X, y, l2, **model) -> Fit, through each public call that takes a kernel."""
    return RIDGE_CALLS[request.param]


@pytest.fixture(params=ROUTED_CALLS)
def fit_linear(request):
    """(X, y, l2, **model) -> Fit, through each public call and route that fits linear ridge."""
    return ROUTED_CALLS[request.param]


@pytest.fixture(params=[name for name in ROUTED_CALLS if name.startswith(("solve", "ridge"))])
def fit_singular(request):
    """The same, for the calls that take singular least squares, and several targets."""
    return ROUTED_CALLS[request.param]


PUBLIC_CALLS = {
    "ridge": lambda X, y, **model: fr.solve(X, y, l2=0.5, **model),
    "dual ridge": lambda X, y, **model: fr.solve(X, y, l2=0.5, route="dual", **model),
    "RBF ridge": lambda X, y, **model: fr.solve(X, y, l2=0.5, kernel=fr.RBF(3.0), **model),
    "polynomial ridge": lambda X, y, **model: fr.solve(
        X, y, l2=0.5, kernel=fr.Polynomial(2), route="primal", **model
    ),
    "Nystrom ridge": lambda X, y, **model: fr.solve(
        X, y, l2=0.5, kernel=fr.Nystrom(fr.RBF(3.0), 5), **model
    ),
    "lasso": lambda X, y, **model: fr.solve(X, y, l1=0.5, **model),
    "ridge_path": lambda X, y, **model: fr.ridge_path(X, y, 5, **model)[2],
    "lasso_path": lambda X, y, **model: fr.lasso_path(X, y, 5, **model)[2],
    "leave-one-out": lambda X, y, **model: fr.ridge_cv(X, y, 5, **model),
    "K-fold": lambda X, y, **model: fr.ridge_cv(X, y, 5, cv=3, **model),
    "dual K-fold": lambda X, y, **model: fr.ridge_cv(X, y, 5, cv=3, route="dual", **model),
    "lasso_cv": lambda X, y, **model: fr.lasso_cv(X, y, [2.0, 0.5], cv=3, **model),
    "posterior": lambda X, y, **model: fr.posterior(X, y, noise_std=1, prior_std=2, **model),
    "dual posterior": lambda X, y, **model: fr.posterior(
        X, y, noise_std=1, prior_std=2, route="dual", **model
    ),
    "Gaussian process": lambda X, y, **model: fr.posterior(
        X, y, noise_std=1, prior_std=2, kernel=fr.Matern(3.0), **model
    ),
    "Moments": lambda X, y, **model: _by_moments(X, y, 0.5, **model),
}


@pytest.fixture(params=PUBLIC_CALLS)
def public_call(request):
    """(X, y, **model) -> something that predicts, through every call that learns from rows."""
    return PUBLIC_CALLS[request.param]
