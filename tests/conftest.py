import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

DATA = Path(os.environ.get("FASTRIDGE_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def data_file():
    """The path of a file of real data. Tests that need one skip when it is absent."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in {DATA}")
        return DATA / name

    return find


@pytest.fixture
def real_data(data_file):
    """X and y of a set that is stored as one .npz file."""

    def load(name):
        with np.load(data_file(f"{name}.npz")) as stored:
            return stored["X"].astype(float), stored["y"].astype(float)

    return load
