import numpy as np
import pytest

from fastridge._engine.runtime.cpu import BLOCK, BLOCK_STEP, DEPTH


def around(*edges):
    return sorted({edge + step for edge in edges for step in (-1, 0, 1)})


@pytest.fixture
def sizes():
    """Every size up to 100, and those around each edge at which a routine changes its blocks."""
    blocks = DEPTH // 2, BLOCK, DEPTH, BLOCK + BLOCK_STEP, 2 * BLOCK, 2 * DEPTH, 600
    return [*range(1, 101), *around(*blocks)]


@pytest.fixture(params=[np.float64, np.float32], ids=["float64", "float32"])
def dtype(request):
    return request.param


@pytest.fixture
def eps(dtype):
    return float(np.finfo(dtype).eps)
