"""Samples that are followed until the outcome, a competing death or the end of their follow-up."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logit

from mlrl.arrays import Array, digest
from mlrl.cohort.samples import Samples
from mlrl.cohort.target_spec import TargetSpec
from mlrl.sources.times import DAY, day_of, end_of_day

CENSORED, OUTCOME, DEATH = range(3)
ENDINGS = ("none", "outcome", "death")
EVENTS_PER_INTERVAL, MOST_INTERVALS = 25, 12


@dataclass(frozen=True)
class TimedSamples(Samples):
    """Each has three targets: whether the outcome was seen, the days followed, and whether a death came first."""

    horizons: tuple[int, ...]  # rising. Nobody is followed beyond the last

    @classmethod
    def of(cls, samples: Samples, days: Array, ending: Array, horizons: tuple[int, ...]) -> Self:
        """`ending` is what happened on the last of `days`."""
        return cls(**vars(replace(samples, targets=_targets(days, ending))), horizons=horizons)

    @property
    def days(self) -> Array:
        return self.targets[:, 1].astype(np.int64)

    @property
    def ending(self) -> Array:
        return ending_of(self.targets)

    def outcomes(self) -> dict[str, tuple[Array, Array]]:
        """The dead are no negatives here: a horizon that nobody has lived to cannot be judged."""
        outcomes = {}
        for horizon in self.horizons:
            positive, negative = status_at(horizon, self.days, self.ending)
            outcomes[f" at {horizon} days"] = positive, negative & (self.days >= horizon)
        return outcomes

    def target_columns(self) -> dict[str, Array]:
        return {"followed_days": self.days, "ending": pd.array(ENDINGS, dtype="str").take(self.ending)}

    def target_digest(self) -> str:
        return digest(self.targets, np.array(self.horizons))[:8]

    def known_before(self, day: np.datetime64, among: Array) -> Self:
        """They are censored on the eve of that day."""
        days_too_many = np.maximum((day_of(self.closes) - day) // DAY + 1, 0)
        allowed = self.horizons[-1] - days_too_many
        is_cut = among & (allowed > 0)
        ending = np.where(is_cut & (self.days > allowed), CENSORED, self.ending)
        days = np.where(is_cut, np.minimum(self.days, allowed), self.days)
        closes = np.where(is_cut, self.closes - days_too_many * DAY, self.closes)
        return replace(self, targets=_targets(days, ending), closes=closes)

    def have_the_form_of(self, spec: TargetSpec) -> bool:
        return spec.horizons == list(self.horizons)

    def fit_in(self, spec: TargetSpec) -> bool:
        has_every_cause = len(spec.baseline) > 1 or not (self.ending == DEATH).any()
        return self.have_the_form_of(spec) and has_every_cause

    def target_spec(self) -> TargetSpec:
        """Short intervals, each with about as many events, so that little is assumed about those who leave in one."""
        days, ending = self.days, self.ending
        cuts: set[int] = set(self.horizons)
        for start, end in pairwise([0, *self.horizons]):
            ended = days[(ending != CENSORED) & (days > start) & (days <= end)]
            parts = min(len(ended) // EVENTS_PER_INTERVAL, max(MOST_INTERVALS // len(self.horizons), 2))
            if parts > 1:
                cuts.update(map(int, np.quantile(ended, np.arange(1, parts) / parts, method="lower")))
        causes = 2 if (ending == DEATH).any() else 1
        by_cause = hazard_outcomes(self.targets, np.array([0, *sorted(cuts)]))[:causes]
        # Half an event keeps the log-odds of an interval with none finite.
        hazards = [(happened.sum(0) + 0.5) / (at_risk.sum(0) + 1) for happened, at_risk in by_cause]
        return TargetSpec(horizons=list(self.horizons), cuts=sorted(cuts), baseline=logit(hazards).tolist())


def status_at(horizon: int, days: Array, ending: Array) -> tuple[Array, Array]:
    """Masks of the samples that had the outcome by then, and of those that are known not to have had it."""
    positive = (ending == OUTCOME) & (days <= horizon)
    return positive, ~positive & ((ending != CENSORED) | (days >= horizon))


def ending_of(targets: Array) -> Array:
    return np.select([targets[:, 0] == 1, targets[:, 2] == 1], [OUTCOME, DEATH], CENSORED)


def hazard_outcomes(targets: Any, edges: Any) -> list[tuple[Any, Any]]:
    """For the outcome and then for death, two of [..., intervals]: whether it happened then, and the weight of that.

    The weight is one while a sample is at risk, and in the interval where it is censored the share that it was seen
    for. Death is asked about second, so of those who did not have the outcome in that interval.
    targets: [..., 3], and `edges` the days that bound the intervals. Both are NumPy's or both PyTorch's.
    """
    has_outcome, days, has_died = targets[..., 0:1], targets[..., 1:2], targets[..., 2:3]
    starts, ends = edges[:-1], edges[1:]
    is_last = (days > starts) & (days <= ends)
    outcome, death = is_last * has_outcome, is_last * has_died
    seen = (((days - starts) / (ends - starts)).clip(min=0) + outcome + death).clip(max=1)
    return [(outcome, seen), (death, seen * (1 - outcome))]


def days_until(times: Array, start: Array) -> Array:
    """The shortest window from `start` that holds each of these times, in whole days. Infinite for NaT."""
    by_calendar = (day_of(times) - day_of(start)) / DAY
    days = np.where(times == end_of_day(times), by_calendar, np.ceil((times - start) / DAY))
    return np.where(np.isnat(times), np.inf, np.maximum(days, 1))


def _targets(days: Array, ending: Array) -> Array:
    return np.column_stack([ending == OUTCOME, days, ending == DEATH]).astype(np.float32)
