import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_limits

import fastridge as fr
from fastridge._engine.blas.syrk import gram
from fastridge._engine.runtime import job_queue, pool, scheduler


def fits(seed):
    """One fit on each threaded route, as a flat vector."""
    rng = np.random.default_rng(seed)
    tall, wide, y = (
        rng.standard_normal((8000, 90)),
        rng.standard_normal((200, 3000)),
        rng.random(8000),
    )
    few = tall[:900, :7]
    return np.concatenate([
        fr.solve(tall, y, l2=1.0).coef,
        fr.solve(wide, y[:200], l2=1.0).coef,
        fr.solve(wide, y[:200], l1=5.0).coef,
        fr.solve(few, y[:900], l2=1.0, kernel=fr.RBF(2.0)).predict(few),
        fr.ridge_cv(tall, y).errors,
    ])  # fmt: skip


def test_the_same_call_gives_the_same_bits():
    first = fits(0)
    for _ in range(5):
        np.testing.assert_array_equal(fits(0), first)


def test_eight_python_threads_each_get_their_own_answer():
    alone = [fits(seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as executor:
        for together, expected in zip(executor.map(fits, range(8)), alone, strict=True):
            np.testing.assert_array_equal(together, expected)


@pytest.mark.parametrize("size", [1, 16])
def test_any_number_of_threads_gives_the_same_answer(size, monkeypatch):
    expected = fits(0)
    monkeypatch.setattr(pool._pool, "size", size)
    np.testing.assert_allclose(fits(0), expected, rtol=1e-9, atol=1e-12)


def test_a_limit_holds_for_its_own_thread_and_block_alone():
    everything, seen = pool.count(), []
    with fr.threads(1):
        other = threading.Thread(target=lambda: seen.append(pool.count()))
        other.start()
        other.join()
        assert pool.count() == 1
    assert seen == [pool.count()] == [everything]


@pytest.mark.parametrize("user_api", [None, "blas"])
def test_threadpoolctl_limits_every_thread(user_api, monkeypatch):
    monkeypatch.setattr(pool._pool, "size", 4)
    with threadpool_limits(2, user_api), ThreadPoolExecutor(1) as executor:
        assert pool.count() == executor.submit(pool.count).result() == 2
        with threadpool_limits(1, user_api):
            assert pool.count() == 1
        assert pool.count() == 2
    assert pool.count() == 4


@pytest.mark.parametrize("n", [0, -1, 1.5, "2"])
def test_a_limit_must_be_a_count(n):
    with pytest.raises(ValueError, match="whole number of threads"), fr.threads(n):
        pass


@pytest.mark.slow
def test_ten_thousand_fits_leave_no_memory_or_threads_behind(rng):
    X, y = rng.standard_normal((3000, 120)), rng.standard_normal(3000)
    calls = [
        lambda: fr.solve(X[:50, :5], y[:50], l2=1.0),
        lambda: fr.solve(X[:20], y[:20], l2=1.0),
        lambda: fr.solve(X[:50, :5], y[:50], l1=1.0),
        lambda: fr.solve(X[:50, :5], y[:50], l2=1.0, kernel=fr.RBF(1.0)),
        lambda: fr.solve(X, y, l2=1.0),
    ]
    process = psutil.Process()

    def after(rounds):
        for _ in range(rounds):
            for call in calls:
                call()
        return process.memory_info().rss, process.num_threads()

    (memory, running), (later_memory, later_running) = after(100), after(2000)
    assert later_running <= running
    assert later_memory < memory + 2e6


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(100_000, 40), (100, 40_000)])
def test_dense_input_is_never_copied(shape, order, dtype, rng):
    X, y = np.asarray(rng.standard_normal(shape), dtype, order=order), rng.random(shape[0])
    fr.solve(X, y, l2=1.0).predict(X)
    tracemalloc.start()
    fr.solve(X, y, l2=1.0).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


def test_more_callers_than_slots_each_get_their_own_answer(rng):
    matrices = rng.standard_normal((2 * pool.SLOTS, 40, 2000))
    expected = [gram(A) for A in matrices]

    def repeat(k):
        return all(np.array_equal(gram(matrices[k]), expected[k]) for _ in range(200))

    with ThreadPoolExecutor(len(matrices)) as executor:
        assert all(executor.map(repeat, range(len(matrices))))
    assert len(pool._pool.free) == pool.SLOTS


def test_a_long_job_wakes_workers_that_missed_its_start(monkeypatch, rng):
    if pool.count() == 1:
        pytest.skip("needs two cores")
    A, wake, joined = rng.standard_normal((3000, 4000)), pool._pool.wake, []
    gram(A[:100])

    def only_once_posted(helpers):
        if posted := [slot for slot in pool._pool.slots if slot[job_queue.VACANCIES] > 0]:
            joined.extend(posted)
            wake(helpers)

    monkeypatch.setattr(pool._pool, "wake", only_once_posted)
    time.sleep(0.1)  # for the workers to fall asleep
    gram(A)
    assert max(slot[scheduler.JOINED] for slot in joined or pool._pool.slots) > 1
