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


def with_spare(values: Array, spare: Any) -> Array:
    """With one more element of the same type, which an index of -1, or one past the end, then picks."""
    return np.append(values, np.array(spare, values.dtype))


def run_starts(keys: Array) -> Array:
    """True where a key differs from the one before it."""
    starts = np.ones(len(keys), bool)
    starts[1:] = keys[1:] != keys[:-1]
    return starts


def run_ends(keys: Array) -> Array:
    """True where a key differs from the one after it."""
    return np.roll(run_starts(keys), -1)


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


def rows_by_key(keys: Array) -> dict[int, Array]:
    """The rows of each distinct key, which may not be negative."""
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")  # narrow keys sort faster
    offsets = offsets_of(np.bincount(keys))
    return {key: order[offsets[key] : offsets[key + 1]] for key in np.flatnonzero(np.diff(offsets)).tolist()}


def time_keys(owner: Array, times: Array) -> Array:
    """Integers that sort by owner, then by time with NaT last. One search through them then serves every owner."""
    reach = 2**35  # seconds on either side of 1970, over a thousand years
    seconds = np.where(np.isnat(times), reach, times.astype("M8[s]", copy=False).view(np.int64))
    return owner.astype(np.int64) * (2 * reach) + seconds.clip(-reach, reach - 1) + reach


def next_times(owner: Array, after: Array, event_owner: Array, event_time: Array) -> Array:
    """For each pair of an owner and a time, that owner's first event after it, or NaT."""
    known = ~np.isnat(event_time)
    keys = time_keys(event_owner[known], event_time[known])
    order = np.argsort(keys)
    following = np.searchsorted(keys[order], time_keys(owner, after), "right")
    is_own = with_spare(event_owner[known][order], -1)[following] == owner
    return with_spare(event_time[known][order], "NaT")[np.where(is_own, following, -1)]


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
    return np.where(extreme == start, np.array("NaT", times.dtype), extreme.view(times.dtype))


def digest(*parts: Array | str) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part.encode() if isinstance(part, str) else np.ascontiguousarray(part).view(np.uint8).data)
        hasher.update(b"|")
    return hasher.hexdigest()[:16]
