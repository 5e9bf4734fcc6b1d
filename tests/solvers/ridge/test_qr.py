"""The QR fallback, and the reference, do not fit rounding error however faint a penalty is."""

import numpy as np
import pytest

import fastridge as fr
from bench import exact
from bench.judges import relative
from fastridge import reference


@pytest.mark.parametrize(("N", "D"), [(12, 30), (17, 6), (4, 22)])
@pytest.mark.parametrize("flaw", [None, "repeated column", "zeros", "free columns"])
@pytest.mark.parametrize("span", [50, 200])
def test_penalties_of_every_size_at_once_give_the_exact_answer(rng, N, D, flaw, span):
    X, y, l2 = rng.normal(size=(N, D)), rng.normal(size=N), np.logspace(-span, span, D)
    if flaw == "repeated column":
        X[:, 1] = X[:, 0]
    elif flaw == "zeros":
        X *= rng.random((N, D)) < 0.3
    elif flaw == "free columns":
        l2[-2:] = 0
    expected = exact.ridge(X, y, l2)[0]
    for fit in fr.solve(X, y, l2=l2, check=True), reference.solve(X, y, l2=l2):
        assert relative(fit.coef, expected) < 1e-10
