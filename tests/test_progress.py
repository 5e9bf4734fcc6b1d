import io
import sys
from contextlib import nullcontext

import numpy as np
import pytest

import fastridge as fr
from fastridge import _progress as progress
from fastridge._engine.runtime import Entry


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def written(monkeypatch, rng):
    """What a fit of several blocks writes to a stream."""
    X, y = rng.standard_normal((30_000, 4)), rng.standard_normal(30_000)

    def fit(stream, delay=0.0, **options):
        monkeypatch.setattr(progress, "DELAY", delay)
        monkeypatch.setattr(progress, "compiling", nullcontext)
        monkeypatch.setattr(sys, "stderr", stream)
        fr.ridge_cv(X, y, [1.0], cv=3, kernel=fr.Nystrom(fr.RBF(0.5), 400), **options)
        return stream.getvalue()

    return fit


def test_a_terminal_gets_one_bar_at_a_time_once_it_is_due(written):
    text = written(Terminal())
    assert "%|" in text
    assert "\n" not in text


def test_nothing_is_shown_early_or_when_turned_off_or_to_a_pipe(written):
    assert written(Terminal(), delay=1e6) == ""
    assert written(Terminal(), progress=False) == ""
    assert written(io.StringIO()) == ""


def test_a_call_that_was_interrupted_as_it_began_does_not_silence_later_ones(written):
    progress.shown(False).__enter__()
    assert "%|" in written(Terminal())


def test_a_failed_call_leaves_no_bar_behind(rng):
    X = rng.standard_normal((30_000, 4))
    X[-1] = np.nan
    with pytest.raises(ValueError, match="NaN in row 29999"):
        fr.solve(X, X[:, 0] > 0, l2=1.0, kernel=fr.Nystrom(fr.RBF(0.5), X[:400]))
    assert progress._outermost.get() is None


@pytest.mark.parametrize(
    "stream, wanted, says",
    [(Terminal, True, True), (Terminal, False, False), (io.StringIO, True, False)],
)
def test_compiling_is_announced_at_once_on_a_terminal(stream, wanted, says, monkeypatch):
    @Entry
    def seven() -> int:
        return 7

    monkeypatch.setattr(sys, "stderr", stream())
    with progress.shown(wanted):
        assert seven() == 7
    assert ("fastridge is compiling seven" in sys.stderr.getvalue()) == says
    assert "\n" not in sys.stderr.getvalue()
