"""The board on which a caller posts a job, for workers that never leave compiled code.

Waking a thread and handing it the GIL takes as long as a 10-megaflop job. So a worker that has
finished keeps watching the board for a moment, and starts the next job through a function pointer.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .emit import I32, I64, Code, Kind, intrinsic, primitive, returns
from .jit import Entry
from .simd import offset, pointer_to, stack
from .team import (
    STATE_SIZE,
    STOP,
    TEAM_SIZE,
    TEAM_TYPE,
    add,
    exchange,
    give_way,
    join,
    observe,
    wait_for,
)
from .views import Array, at, view

# Words of a slot, after its job's state. VISITORS counts downwards.
VACANCIES, VISITORS, FUNCTION, ARGUMENTS = range(STATE_SIZE, STATE_SIZE + 4)
SLOT_SIZE = STATE_SIZE + 8
NO_SLOT = np.empty(0, np.int64)  # for a job that nobody else takes part in
PATIENCE = 1000  # looks at an empty board before a worker sleeps: some 0.4 ms

body: Any = None  # each job has its own copy of `lead`, in which this is the job's function


@intrinsic
def _package(typer: Any, function: Kind, args: Kind) -> Any:
    """The addresses of `(team, address) -> function(team, *args)`, and of a copy of `args`."""
    signature = typer.resolve_function_type(function, (TEAM_TYPE, *args), {})

    def generate(context: Any, builder: Code, _: Any, values: list[Code]) -> Code:
        copy = cgutils.alloca_once_value(builder, values[1])
        convention = context.call_conv
        kind = convention.get_function_type(types.none, [TEAM_TYPE, types.int64])
        door = ir.Function(builder.module, kind, builder.module.get_unique_name("door"))
        door.linkage = "internal"
        inside = ir.IRBuilder(door.append_basic_block())
        team, address = convention.decode_arguments(inside, [TEAM_TYPE, types.int64], door)
        unpacked = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(address, copy.type)))
        context.get_function(function, signature)(inside, [team, *unpacked])
        convention.return_native_none(inside)
        return cgutils.pack_array(builder, [builder.ptrtoint(p, I64) for p in (door, copy)])

    return types.UniTuple(types.int64, 2)(function, args), generate


@primitive(returns(types.void))
def _enter(builder: Code, door: Code, team: Code, address: Code) -> None:
    """Call what `_package` made. Numba's functions start with room for a result and an error."""
    results = [cgutils.alloca_once(builder, I64) for _ in range(2)]
    args = [*results, *cgutils.unpack_tuple(builder, team), address]
    kind = ir.FunctionType(I32, [arg.type for arg in args])
    builder.call(builder.inttoptr(door, kind.as_pointer()), args)


def lead(slot: Array, helpers: int, *args: Any) -> int:
    """Do a job, with up to `helpers` others. None of them is still in it when this returns."""
    job = pointer_to(slot) if len(slot) else stack(slot, SLOT_SIZE)
    for word in range(STATE_SIZE):
        job[word] = 0
    team = join(job, stack(job, TEAM_SIZE))
    job[FUNCTION], job[ARGUMENTS] = _package(body, args)
    exchange(offset(job, VACANCIES), helpers)
    body(team, *args)
    exchange(offset(job, VACANCIES), 0)
    if helpers:
        wait_for(offset(job, VISITORS), 0)
    return job[STOP]


@Entry
def serve(slots: Array) -> None:
    """Help with the jobs that are posted, until none has been for a while."""
    room, idle = stack(slots, TEAM_SIZE), 0
    while idle < PATIENCE:
        idle += 1
        for s in range(len(slots)):
            job = at(view(slots), s, 0)
            if observe(offset(job, VACANCIES)) > 0:
                add(offset(job, VISITORS), -1)  # first, so that the job cannot end unnoticed
                if add(offset(job, VACANCIES), -1) > 0:
                    _enter(job[FUNCTION], join(job, room), job[ARGUMENTS])
                add(offset(job, VISITORS), 1)
                idle = 0
        give_way()
