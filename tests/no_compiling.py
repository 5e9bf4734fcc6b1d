"""A pytest plugin for a run against a built package, in which compiling is an error."""

import pytest

from fastridge._engine.runtime import compat, store

assert store.SHIPPED.is_dir(), f"{store.ENGINE_FOLDER} is not from a wheel"
compat.lower = lambda _, __, symbol, *___: pytest.exit(f"{symbol} is not in the wheel", 1)
