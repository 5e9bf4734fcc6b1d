"""The one loop that falls back. A method answers or raises `Declined`; none calls the next."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._solvers.solution import Declined, Report

Refusals = tuple[tuple[str, Declined], ...]  # by the method's name


FINITE = 1e300  # as a limit: a method declines with an infinite condition if the rows are needed


class Method(NamedTuple):
    name: str
    run: Callable[..., Any]
    max_condition: float = math.inf  # it is skipped once another has found the condition worse
    route: str | None = None  # where that is not the plan's own


Candidates = dict[Method, Any]  # those that can apply, in order, and whether each is worth its cost


class Outcome(NamedTuple):
    result: Any
    method: Method
    declined: tuple[tuple[str, str], ...]

    def stamped(self, report: Report) -> Report:
        """A result's report, saying which method answered and which declined."""
        solver = report.solver or self.method.name
        return report._replace(solver=solver, declined=self.declined + report.declined)


def first_accepted(methods: Iterable[Method], *args: Any, tried: Refusals = ()) -> Outcome:
    """Run methods on these arguments until one answers. Those in `tried` have declined already."""
    refusals = dict(tried)
    for method in methods:
        condition = max((refusal.condition for refusal in refusals.values()), default=0.0)
        if method.name in refusals or condition > method.max_condition:
            continue
        try:
            result = method.run(*args)
        except Declined as refusal:
            refusals[method.name] = refusal.with_traceback(None)  # whose frames hold large arrays
            continue
        return Outcome(result, method, tuple((name, r.reason) for name, r in refusals.items()))
    last = list(refusals.values())[-1]
    raise last.error or last


_forced: ContextVar[tuple[str, ...]] = ContextVar("forced", default=())


@contextmanager
def forced(*names: str) -> Iterator[None]:
    """For tests: wherever one of these methods can apply, it runs, and no other."""
    token = _forced.set(names)
    try:
        yield
    finally:
        _forced.reset(token)


forced_names = _forced.get


def chosen(candidates: Candidates) -> list[Method]:
    named = [method for method in candidates if method.name in forced_names()]
    return named or [method for method, is_worth_it in candidates.items() if is_worth_it]


def then(method: Method, finish: Callable[[Any], Any]) -> Method:
    """The method followed by a step that may decline for it."""
    return method._replace(run=lambda *args: finish(method.run(*args)))
