import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import fastridge as fr
from fastridge._engine.blas import centring, syrk
from fastridge._engine.runtime import signatures as sig
from fastridge._engine.runtime import simd, units
from fastridge._engine.runtime.jit import Entry, device, entries, routine


class Line(NamedTuple):
    x: sig.TiedVector
    slope: float


def test_every_entry_lists_its_signatures():
    found = entries()
    assert syrk.gram_matrix in found
    assert len({entry.name for entry in found}) == len(found) > 40
    for entry in found:
        assert 1 <= len(set(entry.signatures)) == len(entry.signatures) <= 16, entry.name


@pytest.mark.parametrize("entry", [centring._ninther, syrk._mirror], ids=["entry", "job"])
def test_an_entry_compiles_ahead_from_its_signatures(entry, monkeypatch):
    for signature in entry.signatures:
        entry.compile(signature)
    monkeypatch.setattr(units, "load", None)
    for dtype in np.float64, np.float32:
        X = np.arange(9, dtype=dtype)[:, None]
        if entry is centring._ninther:
            assert centring.ninther(X, np.ones(9, dtype)) == 4
        else:
            assert syrk.mirror(np.tril(X * X.T))[1, 8] == 8


def test_the_first_call_does_not_fix_the_type_of_a_scalar():
    @Entry
    def product(a: float, n: int) -> float:
        return a * n

    assert product(2, True) == 2.0
    assert product(0.25, np.int32(3)) == 0.75
    assert product(np.float32(0.5), 1 << 40) == 1 << 39
    with pytest.raises(TypeError, match="product declares no signature"):
        product(1.0, 2.5)


def test_one_signature_serves_every_layout_and_refuses_other_arrays():
    @Entry
    def corner(A: sig.F64Matrix) -> float:
        return A[1, 0]

    A = np.arange(16.0).reshape(4, 4)
    for given in A, A.T, A[::-2, ::3], np.broadcast_to(A[1], (4, 4)):
        assert corner(given) == given[1, 0]
    assert len(corner._versions) == 1
    for wrong in A.astype(np.float32), A[0], A.astype(np.int64), A.tolist(), 1.0, None, object():
        with pytest.raises(TypeError, match="corner declares no signature"):
            corner(wrong)


def test_a_record_is_an_argument_and_tied_arrays_share_a_dtype():
    @Entry
    def residual(line: Line, y: sig.TiedVector) -> float:
        return y[0] - line.slope * line.x[0]

    assert len(residual.signatures) == 2
    double, single = np.ones(2), np.ones(2, np.float32)
    assert residual(Line(double, 3), double) == -2
    assert residual(Line(single, 0.5), single) == 0.5
    with pytest.raises(TypeError, match="declares no signature"):
        residual(Line(single, 0.5), double)


def test_a_bare_array_declares_nothing():
    @Entry
    def size(A: sig.Array) -> int:
        return A.size

    with pytest.raises(TypeError, match="does not declare a signature"):
        size(np.ones(1))


def test_a_type_error_inside_an_entry_is_raised_once():
    @Entry
    def fail(calls: sig.I64Vector) -> None:
        simd.pointer_to(calls)[0] += 1
        raise TypeError("from inside")

    calls = np.zeros(1, np.int64)
    for count in 1, 2:
        with pytest.raises(TypeError, match="from inside"):
            fail(calls)
        assert calls[0] == count


def test_a_routine_is_compiled_once_and_linked_to_by_each_caller(monkeypatch):
    @routine
    def square(x):
        return x * x

    @device
    def fourth_power(x):
        return square(x=square(x))

    assembled, assemble = [], units.linker.assemble
    monkeypatch.setattr(
        units.linker, "assemble", lambda *args: assembled.append(args[0]) or assemble(*args)
    )
    assert Entry(lambda: square(3.0))() == 9
    assert Entry(lambda: fourth_power(2.0))() == 16
    shared, *callers = map(units.find, assembled)
    assert [caller.callees for caller in callers] == [(shared.symbol,)] * 2


def test_the_package_plays_no_tricks_on_its_process():
    tricks = re.compile(r"(?<![\w.])(exec|eval)\(|gc\.disable|co_stacksize|mallopt")
    private = re.compile(r"numba\.core(?! import cgutils$)|_dispatcher|_real_set_num", re.M)
    for path in Path(fr.__file__).parent.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        assert not tricks.search(source), path
        assert path.name == "compat.py" or not private.search(source), path
