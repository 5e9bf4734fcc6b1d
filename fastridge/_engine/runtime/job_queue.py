"""The board on which a caller posts a job, for workers that never leave compiled code.

Waking a thread and handing it the GIL takes as long as a 10-megaflop job. So a worker that has
finished keeps watching the board for a moment, and starts the next job through a function pointer.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .jit import Entry, device, inline
from .llvm import I64, Code, primitive, returns
from .scheduler import (
    STATE_SIZE,
    STOP,
    TEAM_SIZE,
    Team,
    add,
    atomic_load,
    exchange,
    join,
    wait_for,
    yield_cpu,
)
from .simd import Pointer, offset, pointer_to, stack
from .views import Array, at, view

# Words of a slot, after its job's state. VISITORS counts downwards.
VACANCIES, VISITORS, FUNCTION, ARGUMENTS = range(STATE_SIZE, STATE_SIZE + 4)
SLOT_SIZE = STATE_SIZE + 8
NO_SLOT = np.empty(0, np.int64)  # for a job that nobody else takes part in
PATIENCE = 1000  # looks at an empty board before a worker sleeps: some 0.4 ms

DOOR = ir.FunctionType(ir.VoidType(), [I64])
HELPING = -1  # in place of a count of helpers

# The compiled function of a job. It is made from text because Numba splices in no call with *args.
LEAD = """
def lead(helpers, slot, {names}):
    job = pointer_to(slot) if len(slot) else stack(slot, SLOT_SIZE)
    body(_arrive(job, helpers, _package(), stack(job, TEAM_SIZE)), {names})
    return _leave(job, helpers)
"""


def leader(body: Callable[..., None]) -> Callable[..., int]:
    """`lead(helpers, slot, *args)` does `body(team, *args)`, and returns what that left in STOP."""
    names = ", ".join(list(inspect.signature(body).parameters)[1:])
    used = {"body": inline(body), "stack": stack, "pointer_to": pointer_to, "TEAM_SIZE": TEAM_SIZE}
    scope: dict[str, Any] = globals() | used
    exec(compile(LEAD.format(names=names), __file__, "exec"), scope)
    scope["lead"].__name__ = body.__name__
    return scope["lead"]


@primitive(returns(types.UniTuple(types.int64, 2)))
def _package(builder: Code) -> Code:
    """A function that calls the calling one again, HELPING; and a copy of its arguments."""
    lead = builder.function
    lead.attributes.add("noinline")
    # Numba's functions start with room for a result and for an error.
    results, args = lead.args[:2], lead.args[3:]
    copy = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, args))
    door = ir.Function(builder.module, DOOR, builder.module.get_unique_name("door"))
    door.linkage = "internal"
    inside = ir.IRBuilder(door.append_basic_block())
    rooms = [inside.alloca(result.type.pointee) for result in results]
    copied = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(door.args[0], copy.type)))
    inside.call(lead, [*rooms, I64(HELPING), *copied])
    inside.ret_void()
    return cgutils.pack_array(builder, [builder.ptrtoint(p, I64) for p in (door, copy)])


@primitive(returns(types.void))
def _enter(builder: Code, door: Code, args: Code) -> None:
    builder.call(builder.inttoptr(door, DOOR.as_pointer()), [args])


@device
def _arrive(job: Pointer, helpers: int, package: tuple[int, int], work: Pointer) -> Team:
    """The caller starts the job afresh, takes the first seat, and then lets the others in."""
    for word in range(STATE_SIZE * (helpers != HELPING)):
        job[word] = 0
    team = join(job, work)
    if helpers > 0:
        job[FUNCTION], job[ARGUMENTS] = package
        exchange(offset(job, VACANCIES), helpers)
    return team


@device
def _leave(job: Pointer, helpers: int) -> int:
    """No helper is still in the job when its caller returns."""
    if helpers > 0:
        exchange(offset(job, VACANCIES), 0)
        wait_for(offset(job, VISITORS), 0)
    return job[STOP]


@Entry
def serve(slots: Array) -> None:
    """Help with the jobs that are posted, until none has been for a while."""
    idle = 0
    while idle < PATIENCE:
        idle += 1
        for s in range(len(slots)):
            job = at(view(slots), s, 0)
            if atomic_load(offset(job, VACANCIES)) > 0:
                add(offset(job, VISITORS), -1)  # first, so that the job cannot end unnoticed
                if add(offset(job, VACANCIES), -1) > 0:
                    _enter(job[FUNCTION], job[ARGUMENTS])
                add(offset(job, VISITORS), 1)
                idle = 0
        yield_cpu()
