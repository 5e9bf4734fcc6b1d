"""Rows dealt to folds at random, by a pattern whose size does not grow with the rows."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .._engine.runtime.views import Array

PERIOD = 65_521  # rows after which a deal repeats; a prime, so no cycle in the data keeps step


@dataclass(frozen=True)
class DealtRows:
    """One fold of N shuffled rows: row i is in it if `labels[i % len(labels)]` is `label`."""

    labels: Array
    label: int
    N: int

    @property
    def pattern(self) -> Array:
        """The fold's mask over one period."""
        return self.labels == self.label

    def __len__(self) -> int:
        return self._count_below(self.N)

    def _count_below(self, stop: int) -> int:
        """How many of the first `stop` rows are in the fold."""
        pattern = self.pattern
        rounds, rest = divmod(stop, len(pattern))
        return int(rounds * np.count_nonzero(pattern) + np.count_nonzero(pattern[:rest]))

    def numbers(self) -> Array:
        """The fold's row numbers, in order."""
        pattern = self.pattern
        return (pattern if len(pattern) == self.N else np.resize(pattern, self.N)).nonzero()[0]

    def mask(self, start: int, stop: int) -> Array:
        """Whether each row from `start` to `stop` is in the fold."""
        return np.resize(np.roll(self.pattern, -start), stop - start)

    def lazy_mask(self, like: Any) -> Any:
        """The mask (N,) as a Dask array, with the row chunks of `like`."""
        import dask.array

        def of_chunk(block_info: Any) -> Array:
            return self.mask(*block_info[None]["array-location"][0])

        return dask.array.map_blocks(of_chunk, chunks=like.chunks[:1], meta=np.empty(0, bool))

    def of(self, A: Any) -> Any:
        """These rows of a Dask array, with a chunk for each of A's."""
        edges = map(self._count_below, np.cumsum((0, *A.chunks[0])).tolist())
        sizes = tuple(stop - start for start, stop in pairwise(edges))

        def of_chunk(chunk: Any, block_info: Any) -> Any:
            return chunk[self.mask(*block_info[0]["array-location"][0])]

        return A.map_blocks(of_chunk, chunks=(sizes, *A.chunks[1:]), meta=A._meta)


def deal(N: int, count: int, rng: np.random.Generator) -> list[DealtRows]:
    """`count` folds, whose sizes differ by at most 1 in each period."""
    labels = rng.permutation(min(N, max(PERIOD, count))) % count
    labels = labels.astype(np.min_scalar_type(count))
    return [DealtRows(labels, k, N) for k in range(count)]


def interleaved(folds: list[DealtRows], parts: list[Any], like: Any) -> Any:
    """Undo `DealtRows.of(like)`: (N, T) from each fold's lazy (rows, T) part."""
    import dask.array

    def of_chunks(*chunks: Array, block_info: Any) -> Array:
        place = block_info[None]
        out = np.full(place["chunk-shape"], np.nan, chunks[0].dtype)
        for fold, chunk in zip(folds, chunks, strict=True):
            out[fold.mask(*place["array-location"][0])] = chunk
        return out

    chunks = like.chunks[0], parts[0].chunks[1]
    return dask.array.map_blocks(of_chunks, *parts, chunks=chunks, meta=parts[0]._meta)
