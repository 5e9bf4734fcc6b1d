"""A slice of the sweep that `python -m bench.differential` runs in full."""

import pytest

import fastridge as fr
from bench import differential, judges


@pytest.mark.parametrize("seeds", [range(300), range(300, 600)], ids=str)
def test_random_problems_keep_the_accuracy_promise(seeds):
    assert [found for seed in seeds for found in differential.examine(seed) if found.failed] == []


def test_refinement_goes_on_when_an_offset_makes_it_converge_in_pairs_of_steps():
    assert [found for found in differential.examine(6891) if found.failed] == []


def test_the_sweep_notices_an_error_in_the_ninth_digit(monkeypatch):
    def slightly_wrong(X, y, solve=fr.solve, **model):
        return solve(X, y * (1 + 1e-9), **model)

    monkeypatch.setattr(fr, "solve", slightly_wrong)
    seeds = range(0, 10 * len(judges.JUDGES), len(judges.JUDGES))
    assert sum(differential.examine(seed)[0].failed for seed in seeds) >= 5
