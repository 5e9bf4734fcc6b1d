"""Compiled code on disk, and the hazards of compiling, each in a process of its own."""

import os
import shutil
import time

import pytest

from fastridge._engine.runtime import store
from tests.scripts import POSIX, ROOT, output, start

# The cheapest thing to compile. It prints its answer, and whether it had to compile.
TINY_FIT = """
from fastridge._engine.blas.centring import ninther
from fastridge._engine.runtime import compat
lower, lowered = compat.lower, []
compat.lower = lambda *args: lowered.append(args) or lower(*args)
print(ninther(np.arange(9.0)[:, None])[0], "compiled" if lowered else "loaded")
"""
COMPILED, LOADED = "4.0 compiled", "4.0 loaded"


@pytest.fixture
def package(tmp_path):
    """A copy of the package, with no compiled code."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "fastridge", tmp_path / "fastridge", ignore=ignore)


@pytest.fixture
def run(tmp_path, package):
    def run(before="", **variables):
        home = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], tmp_path / "home")
        variables = home | {"NUMBA_CACHE_DIR": ""} | variables
        return output(start(before + TINY_FIT, tmp_path, tmp_path, **variables))

    return run


def cache_of(package):
    return package / store.BESIDE_SOURCE.relative_to(ROOT / "fastridge")


def test_a_damaged_file_is_compiled_again_and_mended(run, package):
    def flip_a_bit(content):
        return content[:200] + bytes([content[200] ^ 1]) + content[201:]

    assert run() == COMPILED
    files = sorted(cache_of(package).glob("*/*"))
    whole = [file.read_bytes() for file in files]
    damages = [flip_a_bit, lambda content: content[:100], lambda _: b"", lambda _: whole[0]]
    assert len(files) >= len(damages)
    for k, file in enumerate(files):
        file.write_bytes(damages[k % len(damages)](whole[k]))
    assert [run(), run()] == [COMPILED, LOADED]
    next(cache_of(package).glob("*/*find_ninther*")).unlink()  # which the entry calls
    assert run() == COMPILED


def test_a_cache_that_cannot_be_written_is_read(run, package):
    # Permissions would not stop the superuser.
    read_only = """
import sys
def refuse(event, args):
    opens_to_write = event == "open" and args[2] & 3
    if opens_to_write or event in ("os.mkdir", "os.utime", "os.rename"):
        raise PermissionError(13, "Read-only file system")
sys.addaudithook(refuse)
"""
    assert [run(read_only), run(), run(read_only)] == [COMPILED, COMPILED, LOADED]
    if os.name == "posix":  # other users may read it too
        modes = {file.stat().st_mode for file in cache_of(package).glob("*/*")}
        (package / "plain").touch()
        assert modes == {(package / "plain").stat().st_mode}


def test_the_users_folder_serves_where_the_package_cannot_be_written(run, package):
    (package / "_engine" / "__pycache__").touch()  # a file, where the folder would go
    assert [run(), run()] == [COMPILED, LOADED]


def test_a_change_to_any_engine_file_retires_and_removes_the_compiled_code(run, package):
    assert run() == COMPILED
    views = package / "_engine" / "runtime" / "views.py"  # which does not define the entry
    views.write_text(views.read_text().replace("(rows != 1)", "(rows < 0)"))
    assert run() == "0.0 compiled"
    assert len(list(cache_of(package).iterdir())) == 1


def test_a_shared_cache_loses_only_its_own_idle_code(tmp_path):
    ages = {"0123456789ab-idle": 31, "0123456789ab-recent": 29, "not ours": 99}
    for name, days in ages.items():
        (tmp_path / name).mkdir()
        os.utime(tmp_path / name, (time.time() - days * 24 * 3600,) * 2)
    store._prune(tmp_path)
    assert {folder.name for folder in tmp_path.iterdir()} == set(ages) - {"0123456789ab-idle"}


@pytest.mark.parametrize(
    "owner, name, value",
    [
        (store.numba, "__version__", "0.1"),
        (store.llvmlite, "__version__", "0.1"),
        (store, "EXTENSION_SUFFIXES", [".cpython-299.so"]),
        (store.cpu, "TARGET", ("pentium", "")),
        (store.cpu.config, "OPT", 1),
        (store.cpu.config, "BOUNDSCHECK", 7),
    ],
    ids=["Numba", "LLVM", "Python", "CPU", "NUMBA_OPT", "NUMBA_BOUNDSCHECK"],
)
def test_code_is_kept_apart_by_all_that_shapes_it(owner, name, value, monkeypatch):
    monkeypatch.setattr(owner, name, value)
    assert store._key() != store.KEY


def test_the_level_of_optimisation_is_honoured(run):
    assert [run(), run(NUMBA_OPT=0), run(NUMBA_OPT=0)] == [COMPILED, COMPILED, LOADED]


def test_with_the_compiler_disabled_the_error_says_so(tmp_path):
    _, errors = start("fit()", tmp_path, NUMBA_DISABLE_JIT=1).communicate()
    assert errors.splitlines()[-1].startswith("RuntimeError: NUMBA_DISABLE_JIT is set")


@POSIX
@pytest.mark.slow
def test_processes_share_an_empty_cache_although_one_dies_writing_to_it(tmp_path):
    def fit(folder, before=""):
        return start(before + TINY_FIT, tmp_path, NUMBA_CACHE_DIR=tmp_path / folder)

    die = "import os, pathlib\npathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)\n"
    others, doomed = [fit("shared") for _ in range(5)], fit("shared", die)
    assert {output(process) for process in others} <= {COMPILED, LOADED}
    doomed.communicate()
    doomed = fit("own", die)  # alone, it is sure to reach the write
    doomed.communicate()
    assert doomed.returncode == -9
    assert [output(fit("shared")), output(fit("own"))] == [LOADED, COMPILED]


@POSIX
@pytest.mark.parametrize("stage", ["compat.lower", "linker._engine().finalize_object"])
def test_ctrl_c_stops_compiling_even_where_it_would_be_swallowed(stage, run):
    press = f"""
import contextlib, signal
from fastridge._engine.blas.centring import ninther
from fastridge._engine.runtime import compat, linker
original = {stage}
def pressed(*args):
    {stage} = original
    with contextlib.suppress(KeyboardInterrupt):  # as ctypes does in LLVM's callbacks
        signal.raise_signal(signal.SIGINT)
    return original(*args)
{stage} = pressed
try:
    ninther(np.ones((9, 1)))
except KeyboardInterrupt:
    print(signal.getsignal(signal.SIGINT) is signal.default_int_handler, end=" ")
"""
    assert run(press) == f"True {COMPILED}"


@POSIX
def test_a_fork_while_another_thread_compiles_does_not_hang_the_child(run):
    fork = """
import os, signal, sys, threading, time
from fastridge._engine.blas.centring import ninther
from fastridge._engine.runtime import compat
busy, original = threading.Event(), compat.lower
compat.lower = lambda *args: (busy.set(), time.sleep(0.1), original(*args))[-1]
threading.Thread(target=ninther, args=[np.ones((9, 1), np.float32)]).start()
busy.wait()
if child := os.fork():
    sys.exit(os.waitpid(child, 0)[1] != 0)
signal.alarm(120)
"""
    assert run(fork) == COMPILED
