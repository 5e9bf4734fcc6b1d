"""A slice of the sweep that `python -m bench.differential` runs in full."""

from operator import attrgetter

import pytest

import fastridge as fr
from bench import differential, judges


@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 600), marks=pytest.mark.slow)], ids=str
)
def test_random_problems_keep_the_accuracy_promise(seeds):
    assert [found for seed in seeds for found in differential.examine(seed) if found.failed] == []


def test_refinement_goes_on_when_an_offset_makes_it_converge_in_pairs_of_steps():
    assert [found for found in differential.examine(6891, judges.ridge) if found.failed] == []


@pytest.mark.parametrize(
    "seed",
    [12349, 28357, 50887, 22777],
    ids=["shortest", "shortest with a repeated column", "shortest with weights", "large offset"],
)
def test_refinement_after_qr_reaches_ten_digits(seed):
    found = differential.examine(seed, judges.ridge)[0]
    assert found.error < judges.PROMISE


@pytest.mark.parametrize(
    "seed",
    [53867, 55440],
    ids=["a column near a free one", "a huge column that depends on tiny ones"],
)
def test_a_path_is_accurate_where_its_eigenvalues_hide_the_condition(seed):
    assert [found for found in differential.examine(seed, judges.ridge_path) if found.failed] == []


@pytest.mark.parametrize("seed", [112, 3331])
def test_leave_one_out_refuses_a_row_that_alone_determines_a_free_feature(seed):
    found = differential.examine(seed, judges.ridge_cv)[0]
    assert found.measure == "ridge_cv: refusal"
    assert not found.failed


def test_the_sweep_notices_an_error_in_the_ninth_digit(monkeypatch):
    def slightly_wrong(X, y, solve=fr.solve, **model):
        return solve(X, y * (1 + 1e-9), **model)

    monkeypatch.setattr(fr, "solve", slightly_wrong)
    seeds = range(0, 10 * len(judges.JUDGES), len(judges.JUDGES))
    assert sum(differential.examine(seed)[0].failed for seed in seeds) >= 5


@pytest.mark.parametrize(
    ("call", "field"),
    [
        ("ridge_cv", "errors"),
        ("ridge_cv", "std_errors"),
        ("ridge_cv", "fold_errors"),
        ("ridge_cv", "held_out"),
        ("ridge_cv", "fit.dual_coef"),
        ("ridge_path", "_stored"),
        ("ridge_path", "intercepts"),
        ("ridge_path", "dual_coefs"),
        ("posterior", "_scale"),
        ("posterior", "log_evidence"),
    ],
)
def test_the_sweep_notices_an_error_in_the_seventh_digit_of_any_field(monkeypatch, call, field):
    right = getattr(fr, call)

    def slightly_wrong(*arguments, **options):
        result = right(*arguments, **options)
        owner, _, name = field.rpartition(".")
        if (value := attrgetter(field)(result)) is not None:
            setattr(getattr(result, owner, result), name, value * (1 + 1e-7))
        return result

    monkeypatch.setattr(fr, call, slightly_wrong)
    findings = (f for seed in range(60) for f in differential.examine(seed, getattr(judges, call)))
    assert any(f.failed and "crash" not in f.measure for f in findings)
