import numpy as np
import pytest
from scipy import sparse

import fastridge as fr

SHAPES = {
    "tiny": (100, 10, 1.0),
    "tall": (50_000, 200, 1.0),
    "small and wide": (70, 5000, 1.0),
    "wide": (500, 10_000, 1.0),
    "sparse": (6000, 3000, 0.004),
}


@pytest.fixture(scope="module", params=SHAPES)
def problem(request):
    N, D, density = SHAPES[request.param]
    rng = np.random.default_rng(0)
    if density < 1:
        X = sparse.random_array((N, D), density=density, format="csc", rng=rng)
    else:
        X = rng.standard_normal((N, D))
    signal = X[:, :50] @ rng.standard_normal(min(D, 50))
    return X, signal + signal.std() / 3 * rng.standard_normal(N)


def warmed(benchmark, call, *args, **options):
    call(*args, **options)
    return benchmark(call, *args, **options)


def test_one_fit(benchmark, problem):
    l1 = 0.05 * fr.lasso_path(*problem, 1).penalties[0]
    assert warmed(benchmark, fr.solve, *problem, l1=l1).report.gap <= 1e-8


@pytest.mark.parametrize("l2_ratio", [0, 0.5])
def test_path(benchmark, problem, l2_ratio):
    assert warmed(benchmark, fr.lasso_path, *problem, l2_ratio=l2_ratio).gaps.max() <= 1e-8


def test_cross_validation(benchmark, problem):
    assert warmed(benchmark, fr.lasso_cv, *problem).fit.report.gap <= 1e-8
