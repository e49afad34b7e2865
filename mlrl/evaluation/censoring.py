"""Judging risks where some patients were not followed for long enough.

Those whose outcome is known stand in for those who left earlier, each weighted by the inverse of the chance of staying
that long. That chance is Kaplan and Meier's, over all of the samples. So leaving must not depend on the risk.
"""

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.time_to_event import CENSORED, DEATH, OUTCOME, ending_of, status_at
from mlrl.evaluation import clustered
from mlrl.evaluation.intervals import Estimate


def known_outcomes(targets: Array, horizons: list[int]) -> list[tuple[Array, Array]]:
    """For each horizon, the samples' labels and weights. With no horizons, there is one such pair."""
    if not horizons:
        return [(targets[:, 0] == 1, np.ones(len(targets)))]
    days, ending = targets[:, 1].astype(np.int64), ending_of(targets)
    return [weighted_status(horizon, days, ending) for horizon in horizons]


def weighted_status(horizon: int, days: Array, ending: Array) -> tuple[Array, Array]:
    """Whether each sample had the outcome by that day, and its weight, which is zero where that is unknown."""
    positive, negative = status_at(horizon, days, ending)
    return positive, (positive | negative) / chance_followed(days, ending)[np.minimum(days, horizon)]


def chance_followed(days: Array, ending: Array) -> Array:
    """By day, up to the last of `days`: the chance that follow-up lasts at least so long.

    A day's events come before its censoring, as the last day of follow-up is inside it.
    """
    ends = np.bincount(days)
    censored = np.bincount(days[ending == CENSORED], minlength=len(ends))
    could_leave = len(days) - np.cumsum(ends) + censored
    return np.append(1, np.cumprod(1 - censored / np.maximum(could_leave, 1))[:-1])


def concordance(days: Array, ending: Array, risk: Array, patient: Array) -> Estimate:
    """Uno's index: the chance that of two samples, the one that has the outcome first has the higher risk.

    As in Wolbers et al. 2014, a patient who dies without the outcome counts as never having it.
    """
    weight, rank = 1 / chance_followed(days, ending)[days], np.unique(risk, return_inverse=True)[1]
    as_case, as_dead, ones = weight * (ending == OUTCOME), weight * (ending == DEATH), np.ones(len(days))
    lasted = 2 * days + (ending == CENSORED)  # who is censored on a day has outlasted its events
    died = 2 * days + (ending != DEATH)  # a death on the day of another's outcome comes before it
    # For each sample, its concordant pairs and all of its pairs. With both orders reversed, the same search finds those
    # who ended earlier with a higher risk.
    with_survivors = as_case**2 * _later_and_lower(lasted, rank, ones)
    with_the_dead = as_case * _later_and_lower(-died, rank, as_dead)
    as_survivor = _later_and_lower(-lasted, -rank, as_case**2)
    as_the_dead = as_dead * _later_and_lower(died, -rank, as_case)
    concordant, comparable = with_survivors + with_the_dead + as_survivor + as_the_dead
    value = float(concordant.sum() / comparable.sum())
    errors = 2 * (concordant - value * comparable) / comparable.sum()  # each pair has been counted twice
    return clustered.ranking_estimate(value, errors, ending == OUTCOME, patient)


def _later_and_lower(time: Array, rank: Array, weight: Array) -> Array:
    """[2, samples] the summed `weight` of those with a later time: with a lower rank, where a tie is half; and all.

    Two times first differ in one bit. So there is one pass for each bit, among those who share the higher ones.
    """
    time, rank = np.unique(time, return_inverse=True)[1], rank - rank.min()
    totals, ranks = np.zeros((2, len(time))), int(rank.max()) + 1
    for bit in range(int(time.max()).bit_length()):
        is_later, group = (time >> bit) % 2 == 1, (time >> (bit + 1)) * ranks
        keys = (group + rank)[is_later]
        order = np.argsort(keys)
        keys, so_far = keys[order], np.append(0, np.cumsum(weight[is_later][order]))
        start, own = group[~is_later], (group + rank)[~is_later]
        before, below, up_to, end = (so_far[np.searchsorted(keys, key)] for key in (start, own, own + 1, start + ranks))
        totals[:, ~is_later] += [(below + up_to) / 2 - before, end - before]
    return totals
