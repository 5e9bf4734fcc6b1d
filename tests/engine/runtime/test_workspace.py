import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastridge as fr
from fastridge._engine.runtime import workspace

SHAPE = 300, 200


@pytest.fixture(autouse=True)
def nothing_kept(monkeypatch):
    monkeypatch.setattr(workspace, "_kept", workspace._Kept())


def kept_bytes():
    return sum(block.size for block in workspace._kept.blocks)


@pytest.mark.parametrize("shape", [0, 5, (0, 3), 100_000, SHAPE, (3000, 3000)])
def test_an_array_is_as_numpy_would_make_it(shape, dtype):
    ours, theirs = workspace.empty(shape, dtype), np.empty(shape, dtype)
    assert (ours.shape, ours.strides, ours.dtype) == (theirs.shape, theirs.strides, theirs.dtype)
    assert ours.flags.writeable
    assert ours.flags.aligned


def test_memory_is_reused_only_once_its_last_view_is_gone():
    row = workspace.empty(SHAPE)[0].view(np.int64)[::2]
    address = row.ctypes.data
    other = workspace.empty(SHAPE)
    assert not np.shares_memory(row, other)
    del row
    assert workspace.empty(SHAPE).ctypes.data == address
    assert kept_bytes() == 2 * other.nbytes


def test_a_thread_keeps_a_bounded_amount(rng):
    alive = []
    for count in rng.integers(1, workspace.MAX_BYTES // 6, 200):
        alive = [*alive[-2:], workspace.empty(int(count))]
        assert kept_bytes() <= workspace.MAX_BYTES


def test_threads_share_nothing():
    workspace.empty(SHAPE)
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(kept_bytes).result() == 0


@pytest.mark.parametrize("shape", [(2000, 150), (150, 2000)])
@pytest.mark.parametrize(
    "call, options",
    [
        (fr.solve, {"l2": 1.0}),
        (fr.ridge_cv, {}),
        (fr.ridge_cv, {"cv": 5}),
        (fr.lasso_path, {}),
        (fr.posterior, {}),
    ],
)
def test_a_call_gives_its_workspace_back_without_the_cycle_collector(call, options, shape, rng):
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    call(X, y, **options)  # the compiler's frames may hold on to arguments
    workspace._kept.blocks.clear()
    gc.disable()
    try:
        call(X, y, **options)
        assert all(block.borrower() is None for block in workspace._kept.blocks)
    finally:
        gc.enable()
