"""Progress bars, for calls that have already run for a while."""

import sys
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

DELAY = 2.0  # seconds of silence at the start of a public call

Item = TypeVar("Item")

# A weak reference, since Ctrl-C can land where nothing is left to reset it.
_span: ContextVar[Any] = ContextVar("span", default=lambda: None)
_outermost: ContextVar["Bar | None"] = ContextVar("outermost", default=None)


def _due() -> float | None:
    """When the present call may first show a bar. None outside any call."""
    return span.due if (span := _span.get()()) else None


def _is_watched() -> bool:
    """Whether a person would see stderr. It may be missing, closed, or a logger's stand-in."""
    with suppress(AttributeError, ValueError):
        return sys.stderr.isatty() or "ipykernel" in sys.modules
    return False


def _line(label: str, layout: str, fraction: float = 0.0) -> Any:
    """A line on stderr that is wiped when it is closed."""
    from tqdm.auto import tqdm

    return tqdm(desc=label, total=1.0, initial=fraction, miniters=0, leave=False, bar_format=layout)


def compiling(name: str) -> AbstractContextManager[Any]:
    """Say at once why a call has stopped, unless it was asked to be silent."""
    if _due() == float("inf") or not _is_watched():
        return nullcontext()
    label = f"fastridge is compiling {name.strip('_')} (`python -m fastridge` does all at once)"
    return _line(label, "{desc}")


class shown:
    """The span of a public call. A call inside another keeps the outer clock, and its silence."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def __enter__(self) -> None:
        self.due = (_due() or time.monotonic() + DELAY) if self.enabled else float("inf")
        self.token = _span.set(weakref.ref(self))

    def __exit__(self, *_: object) -> None:
        _span.reset(self.token)
        if _due() is None and (bar := _outermost.get()):  # an exception left it open
            bar.__exit__()


class Bar:
    """One stage of work. It costs nothing until it is due, and never writes to a pipe or a log.

    A stage inside another draws nothing of its own, but keeps the outer one's clock moving.
    """

    def __init__(self, label: str) -> None:
        self.label, self.fraction = label, 0.0
        self.bar: Any = None

    def __enter__(self) -> "Bar":
        self.outermost = _outermost.get() or self
        _outermost.set(self.outermost)
        return self

    def show(self, fraction: float) -> None:
        self.fraction = min(max(fraction, 0.0), 1.0)
        self.outermost.draw()

    def draw(self) -> None:
        if self.bar is None:
            due = _due()
            if due is None or time.monotonic() < due or not _is_watched():
                return
            self.bar = _line(self.label, "{l_bar}{bar}| {elapsed}<{remaining}", self.fraction)
        self.bar.update(self.fraction - self.bar.n)

    def __exit__(self, *_: object) -> None:
        if _outermost.get() is self:
            _outermost.set(None)
        if self.bar is not None:
            self.bar.close()


def track(items: Iterable[Item], count: int, label: str) -> Iterator[Item]:
    """Iterate under a bar."""
    if count == 1:  # leave the bar to what the one item does
        yield from items
        return
    with Bar(label) as bar:
        for done, item in enumerate(items):
            bar.show(done / count)
            yield item
