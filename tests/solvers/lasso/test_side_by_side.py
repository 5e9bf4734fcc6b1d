import threading
import time

import pytest

from fastridge._solvers.lasso.side_by_side import checkpoint, side_by_side


@pytest.mark.parametrize("workers", [1, 3])
def test_results_keep_their_order(workers):
    assert list(side_by_side(lambda k: k * k, 5, workers)) == [0, 1, 4, 9, 16]


def test_a_failure_stops_the_other_solves():
    started, finished = threading.Event(), []

    def solve(k):
        if k == 0:
            started.wait()
            raise KeyboardInterrupt
        started.set()
        for _ in range(1000):
            checkpoint()
            time.sleep(0.01)
        finished.append(k)

    with pytest.raises(KeyboardInterrupt):
        list(side_by_side(solve, 4, 2))
    assert not finished
