"""The slots in which callers post jobs, for helper threads that never leave compiled code.

Waking a thread and handing it the GIL takes as long as a 10-megaflop job. So a helper that has
finished keeps polling the slots for a moment, and starts the next job through a function pointer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import compat, scheduler, simd
from .jit import Entry, device, routine
from .scheduler import ERROR, STATE_SIZE, STOP, TEAM_SIZE, Team, atomic_add, atomic_exchange
from .signatures import I64Matrix
from .simd import Pointer, offset
from .units import unit_for
from .views import Array, at, view

# Words of a slot, after its job's state: how many more helpers may join, minus the number that are
# inside, and the job's closure.
VACANCIES, ACTIVE, TRAMPOLINE, ARGUMENTS = range(STATE_SIZE, STATE_SIZE + 4)
SLOT_SIZE = STATE_SIZE + 8
NO_SLOT = np.empty(0, np.int64)  # for a job without helpers
MAX_IDLE_POLLS = 1000  # before a helper sleeps: some 0.4 ms


def leader(body: Callable[..., None]) -> Callable[..., int]:
    """`lead(helpers, slot, args)` runs `body(team, *args)`, and returns what that left in STOP."""
    bind = compat.closure_maker(lambda kinds: unit_for(body, kinds).symbol, scheduler.TEAM_TYPE)

    def lead(helpers: int, slot: Array, args: tuple[Any, ...]) -> int:
        job = simd.pointer_to(slot) if len(slot) else simd.stack(slot, SLOT_SIZE)
        job[TRAMPOLINE], job[ARGUMENTS] = bind(args)
        return _lead(job, helpers)

    lead.__module__, lead.__name__ = body.__module__, body.__name__
    lead.__qualname__ = f"{body.__qualname__}.lead"
    return lead


@device
def _work(job: Pointer, team: Team) -> None:
    """Do one thread's share of a job. An exception cancels the job, and is kept for its caller."""
    exception = compat.call_closure(job[TRAMPOLINE], job[ARGUMENTS], team)
    if exception:
        scheduler.fail(job, exception)


@routine
def _lead(job: Pointer, helpers: int) -> int:
    """Start a job as thread 0, let helpers in, and return once all of them have left."""
    for word in range(STATE_SIZE):
        job[word] = 0
    team = scheduler.join(job, simd.stack(job, TEAM_SIZE))
    if helpers:
        atomic_exchange(offset(job, VACANCIES), helpers)
    _work(job, team)
    if helpers:
        atomic_exchange(offset(job, VACANCIES), 0)
        scheduler.wait_for(offset(job, ACTIVE), 0)
    if job[ERROR]:
        compat.reraise(job[ERROR])
    return job[STOP]


@Entry
def serve(slots: I64Matrix) -> None:
    """Help with the jobs that are posted, until none has been for a while."""
    private = simd.stack(slots, TEAM_SIZE)
    idle = 0
    while idle < MAX_IDLE_POLLS:
        idle += 1
        for s in range(len(slots)):
            job = at(view(slots), s, 0)
            if scheduler.atomic_load(offset(job, VACANCIES)) > 0:
                atomic_add(offset(job, ACTIVE), -1)  # first, so that the job cannot end unnoticed
                if atomic_add(offset(job, VACANCIES), -1) > 0:
                    _work(job, scheduler.join(job, private))
                atomic_add(offset(job, ACTIVE), 1)
                idle = 0
        scheduler.yield_cpu()
