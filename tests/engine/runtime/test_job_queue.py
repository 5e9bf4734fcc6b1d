import threading

import numpy as np
import pytest

from fastridge._engine.runtime import pool, scheduler, simd
from fastridge._engine.runtime.scheduler import THREAD_ID, Team, tasks
from fastridge._engine.runtime.signatures import I64Vector

NOBODY = -1


@pool.Job
def meet(team: Team, counts: I64Vector, threads: int, culprit: int) -> None:
    """Each thread takes one task and waits for the others. Then the culprit fails in its own."""
    words = simd.pointer_to(counts)
    for _ in tasks(team, threads):
        scheduler.atomic_add(words, 1)
        while scheduler.atomic_load(words) < threads:
            if scheduler.atomic_load(simd.offset(team.job, scheduler.STOP)):
                break
            scheduler.yield_cpu()
        if team.private[THREAD_ID] == culprit:
            raise ArithmeticError("a task failed")
    for _ in tasks(team, 100):
        scheduler.atomic_add(simd.offset(words, 1), 1)


@pytest.fixture
def eager_helpers(monkeypatch):
    """Helpers that poll until the test ends, so that none can miss a job."""
    monkeypatch.setattr(pool._pool, "size", 3)
    done = threading.Event()

    def keep_awake():
        while not done.wait(0.002):
            pool._pool.wake(2)

    thread = threading.Thread(target=keep_awake)
    thread.start()
    yield
    done.set()
    thread.join()


@pytest.mark.parametrize(
    "flops, threads, culprit",
    [(0, 1, 0), (1e8, 3, 0), (1e8, 3, 2), (1e11, 3, 0), (1e11, 3, 1)],
    ids=["alone", "caller", "helper", "watched leader", "helper of a watched leader"],
)
def test_an_error_in_a_job_reaches_the_caller(flops, threads, culprit, eager_helpers):
    for _ in range(10):
        counts = np.zeros(2, np.int64)
        with pytest.raises(ArithmeticError, match="a task failed"):
            pool.run(meet, flops, counts, threads, culprit)
        assert counts.tolist() == [threads, 0]  # no later task was started
        counts[:] = 0
        assert pool.run(meet, flops, counts, threads, NOBODY) == 0
        assert counts.tolist() == [threads, 100]
    assert len(pool._pool.free) == pool.SLOTS


@pytest.mark.parametrize("flops", [0, 1e8, 1e11])
def test_a_job_refuses_an_undeclared_dtype(flops):
    with pytest.raises(TypeError, match="meet declares no signature"):
        pool.run(meet, flops, np.zeros(2), 1, NOBODY)
