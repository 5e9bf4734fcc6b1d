"""Compiling, vectors, memory layouts and threads. These names declare compiled code."""

from . import signatures as sig
from .jit import Entry, device, inline, routine, unrolled
from .pool import Job
from .scheduler import Team, tasks

__all__ = ["Entry", "Job", "Team", "device", "inline", "routine", "sig", "tasks", "unrolled"]
