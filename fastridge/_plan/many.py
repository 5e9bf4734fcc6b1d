"""Many small fits. Each pass takes those that are pending, and the caller takes the rest."""

import math
from collections.abc import Callable, Iterator

from .._solvers.many import passes
from .._typing import Array
from .fallback import (
    forced_names,
)
from .ridge import SMALL_TARGETS

SIDE_BY_SIDE_COLUMNS, SIDE_BY_SIDE_ROWS = 16, 512  # beyond either, the register tile sums faster
ALONE_COLUMNS, ALONE_VALUES = 40, 1 << 20  # from which a batch's factors fall out of cache
BATCH_COLUMNS, DOUBLED_FLOPS = 128, 2e6  # beyond these, the plan's own time outweighs its overhead


def targets_at_once(D: int, needs_batch: bool) -> int:
    """A batch holds the products of targets with each other, which nothing needs."""
    return max(D, 8 if needs_batch else SMALL_TARGETS)


def fit_many(many: passes.Many, check_values: Callable[[], None]) -> None:
    """In float64, and then in double-double. Bad values leave their fits pending."""
    for doubled in (True,) if "double-double" in forced_names() else (False, True):
        if many.out.status.all():
            return
        if doubled:
            check_values()
        if many.window:
            many.fit_windows(doubled)
        elif not (doubled and len(many.model.l1)):
            for way, groups in _ways(many, doubled):
                many.fit_groups(groups, way, doubled)


def _ways(many: passes.Many, doubled: bool) -> Iterator[tuple[int, Array]]:
    """Pending groups by their way, which depends on the length of a group."""
    D, m, groups = many.data.D, many.data.D + many.data.T, many.pending
    has_statistics = many.out.statistics.size > 0  # which only a batch gives
    if D > BATCH_COLUMNS and not has_statistics:
        return
    longest = DOUBLED_FLOPS / m**2 if doubled and not has_statistics else math.inf
    first = passes.SIDE_BY_SIDE, SIDE_BY_SIDE_ROWS * (m <= SIDE_BY_SIDE_COLUMNS or doubled)
    is_plain = not (has_statistics or len(many.model.l1) or doubled)
    if is_plain and (m > ALONE_COLUMNS or m > max(2 * D, SIDE_BY_SIDE_COLUMNS)):
        first = passes.ALONE, ALONE_VALUES // m
    counts = many.counts if len(groups) == len(many.counts) else many.counts[groups]
    if counts.max() <= min(first[1], longest):
        yield first[0], groups
        return
    yield first[0], groups[counts <= min(first[1], longest)]
    yield passes.ONE_AT_A_TIME, groups[(first[1] < counts) & (counts <= longest)]
