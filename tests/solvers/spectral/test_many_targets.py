import numpy as np
import pytest

import fastridge as fr
from fastridge import reference
from fastridge._solvers.spectral import eigen


@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("noise, mixed", [(1.0, True), (1e-9, False)])
def test_mixed_errors_equal_refits_or_are_not_used(noise, mixed, per_target, rng, monkeypatch):
    X, weights = 5 + rng.standard_normal((400, 70)), rng.integers(0, 3, 400)
    Y = X @ rng.standard_normal((70, 80)) + noise * rng.standard_normal((400, 80))
    l2s, answers, original = np.geomspace(100, 1e-3, 30), [], eigen.mixed_squares
    monkeypatch.setattr(
        eigen, "mixed_squares", lambda *a: answers.append(original(*a)) or answers[-1]
    )
    chosen = fr.ridge_cv(X, Y, l2s, cv=4, shuffle=False, weights=weights, per_target=per_target)
    assert [answer is not None for answer in answers] == [mixed] * 4
    for k in 0, 15, 29:
        held_out = np.empty_like(Y)
        for test in np.split(np.arange(400), 4):
            train = np.delete(np.arange(400), test)
            fit = reference.solve(X[train], Y[train], l2=l2s[k], weights=weights[train])
            held_out[test] = fit.predict(X[test])
        errors = np.average((Y - held_out) ** 2, axis=0, weights=weights)
        np.testing.assert_allclose(
            chosen.errors[k], errors if per_target else errors.mean(), rtol=1e-8
        )
