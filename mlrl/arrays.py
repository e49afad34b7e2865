"""Vectorised operations on ragged arrays, which are kept flat beside their lengths or offsets."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Array, lengths: Array) -> Array:
    """The concatenation of arange(start, start + length) for each pair."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def run_starts(keys: Array) -> Array:
    """True where a key differs from the one before it."""
    starts = np.ones(len(keys), bool)
    starts[1:] = keys[1:] != keys[:-1]
    return starts


def rank_in_run(keys: Array) -> Array:
    """Each element's position within its run of equal keys."""
    positions = np.arange(len(keys))
    return positions - np.maximum.accumulate(positions * run_starts(keys))


def inverse_of(permutation: Array) -> Array:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


def mask_of(rows: Array, row_count: int) -> Array:
    """True at each of `rows`, which may repeat but may not be negative."""
    return np.bincount(rows, minlength=row_count) > 0


def distinct_by_row(rows: Array, values: Array, row_count: int) -> tuple[Array, Array]:
    """Each row's distinct values in rising order, flat, and the rows' offsets."""
    width = int(values.max(initial=0)) + 1
    keys = np.sort(rows.astype(np.int64) * width + values)
    keys = keys[run_starts(keys)]
    return (keys % width).astype(np.int32), np.searchsorted(keys, np.arange(row_count + 1) * width)


def earliest_by(owner: Array, times: Array, owner_count: int) -> Array:
    """Each owner's earliest time, or NaT if it has none."""
    return _extreme_by(np.minimum, np.iinfo(np.int64).max, owner, times, owner_count)


def latest_by(owner: Array, times: Array, owner_count: int) -> Array:
    """Each owner's latest time, or NaT if it has none."""
    return _extreme_by(np.maximum, np.iinfo(np.int64).min, owner, times, owner_count)


def _extreme_by(pick: np.ufunc, start: int, owner: Array, times: Array, owner_count: int) -> Array:
    # ufunc.at is many times faster on integers than on times.
    known, extreme = ~np.isnat(times), np.full(owner_count, start)
    pick.at(extreme, owner[known], times[known].view(np.int64))
    return np.where(extreme == start, np.datetime64("NaT"), extreme.view(times.dtype))


def digest(*parts: Array | str) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part.encode() if isinstance(part, str) else np.ascontiguousarray(part).view(np.uint8).data)
        hasher.update(b"|")
    return hasher.hexdigest()[:16]
