"""The wheel holds the whole engine, compiled."""

import os
import subprocess
import sys
import zipfile

import pytest

from fastridge._engine.runtime import store
from tests.scripts import ROOT, output, start

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

# Between them they run an example of every public name, and every call on every dtype and layout.
EVERY_CALL = ["test_public.py", "test_docs.py", "test_plan.py", "data/test_containers.py"]
EVERY_CALL += ["api/test_many.py"]


def python(*args, folder, **variables):
    variables = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        [sys.executable, *args], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_no_call_from_a_wheel_compiles_unless_numba_is_another(tmp_path):
    assert "Every answer passed" in python("-m", "fastridge", folder=ROOT)
    (tmp_path / "fastridge").symlink_to(store.writable_cache().parent)  # the build reuses that
    build = "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path
    python(*build, folder=ROOT, NUMBA_CACHE_DIR=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert "-none-any" not in wheel.name
    site, empty = tmp_path / "site", tmp_path / "empty"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)

    forbidding = {
        "folder": site,
        "PYTHONPATH": os.pathsep.join(map(str, [site, ROOT, ROOT / "tests"])),
        "NUMBA_CACHE_DIR": empty,
    }
    assert "The whole engine is compiled" in python("-m", "fastridge", **forbidding)
    options = "-qx", "-n0", "-opythonpath=", "-pno_compiling", "-pno:cacheprovider"
    tests = [ROOT / "tests" / name for name in EVERY_CALL]
    assert " passed" in python("-m", "pytest", *options, *tests, **forbidding)
    assert not empty.exists()

    code = """
        from fastridge._engine.runtime import store
        store.numba.__version__ = "0.1"
        store.KEY = store._key()
        print(fit(N=50) > 0)
    """
    assert output(start(code, tmp_path, site, NUMBA_CACHE_DIR=empty)) == "True"
    assert list(empty.glob("*/*/*small_primal*"))
