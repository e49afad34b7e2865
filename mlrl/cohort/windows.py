"""Forecasts of whether something happens within some days, and what a death that comes first means for them."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from mlrl.arrays import Array, latest_by
from mlrl.cohort.follow_up import end_of_data, lost_after
from mlrl.cohort.forecast import UNDATED_DEATH, Days, Forecast, Outcome, days_in_words
from mlrl.cohort.samples import Anchors, Samples, apply_exclusions
from mlrl.cohort.stays import undated_deaths
from mlrl.cohort.time_to_event import CENSORED, DEATH, OUTCOME, TimedSamples, days_until
from mlrl.cohort.timing import NEEDS_DATES
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK
from mlrl.sources.records import Metadata, Records
from mlrl.sources.times import DAY, NO_TIME, day_of, end_of_day, is_by, is_date_only
from mlrl.wording import listed

Death = Literal["negative", "positive", "exclude"]
GapDays = Annotated[int, Field(ge=0, le=36_500)]
MOST_HORIZONS = 12


def _rising(given: Any) -> Any:
    if given is None:
        return []
    days = given if isinstance(given, list | tuple) else [given]
    if not all(type(day) is int for day in days):
        raise ValueError("give whole days, as in [365,1826]")
    return sorted(set(days))


Horizons = Annotated[tuple[Days, ...], Field(max_length=MOST_HORIZONS), BeforeValidator(_rising)]


class WindowForecast(Forecast):
    """A subclass implements `next_outcome` and `event_in_words`."""

    horizons: Horizons = ()
    days: Days = 365  # with horizons, the longest
    gap_days: GapDays = 0

    @model_validator(mode="before")
    @classmethod
    def _days_follow_horizons(cls, keys: dict[str, Any]) -> dict[str, Any]:
        horizons = keys.get("horizons")
        if not (isinstance(horizons, list | tuple) and horizons and all(type(day) is int for day in horizons)):
            return keys
        return {"days": max(horizons)} | keys

    @model_validator(mode="after")
    def _gap_is_inside(self) -> Self:
        if self.horizons and self.days != self.horizons[-1]:
            raise MlrlError(f"task.horizons takes the place of task.days={self.days}. Leave that out.")
        if self.horizons and self.gap_days >= self.horizons[0]:
            raise MlrlError(f"task.gap_days={self.gap_days} leaves nothing of the horizon {self.horizons[0]}.")
        if self.gap_days >= self.days:
            raise MlrlError(
                f"task.gap_days={self.gap_days} leaves nothing of task.days={self.days}, which includes it."
            )
        return self

    def next_outcome(self, records: Records, anchors: Anchors) -> Array:
        """When the outcome first became known after each anchor, or NaT."""
        raise NotImplementedError(f"{type(self).__name__} must implement next_outcome().")

    def event_in_words(self) -> str:
        """As in "an inpatient admission"."""
        return super().outcome_in_words()

    @property
    def has_net_benefit(self) -> bool:
        return True

    @property
    def counts_deaths(self) -> bool:
        """Whether its labels depend on who died."""
        return self.follows == "death"

    def outcome_in_words(self) -> str:
        return f"{self.event_in_words()} within {self.window_in_words()}{gap_in_words(self.gap_days)}"

    def window_in_words(self) -> str:
        return listed([*map(str, self.horizons[:-1]), days_in_words(self.days)])

    def refusal(self, records: Records) -> str | None:
        return super().refusal(records) if records.metadata.dated else NEEDS_DATES

    def endings(self, records: Records, anchors: Anchors) -> tuple[Array, Array]:
        """When the outcome happened after each anchor, and when a death that competes with it did; or NaT."""
        return self.next_outcome(records, anchors), np.full(len(anchors), NO_TIME)

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        return self.within_window(records, anchors, self.next_outcome(records, anchors))

    def within_window(self, records: Records, anchors: Anchors, happened: Array) -> Outcome:
        closes = days_later(records, anchors, self.days)
        unknown = _deaths_not_followed(records, anchors, closes) if self.counts_deaths and not self.horizons else {}
        return Outcome(is_by(happened, closes), closes, unknown, within_gap(records, anchors, happened, self.gap_days))

    def followed(
        self, records: Records, samples: Samples, end: np.datetime64, keep: Array, tally: Metadata
    ) -> tuple[Samples, Array]:
        """With horizons, a sample stays for as long as it was followed."""
        if not self.horizons:
            return super().followed(records, samples, end, keep, tally)
        start, last_day = days_later(records, samples, 0), self._last_day_followed(records, samples, end)
        seen = np.fmin((last_day - day_of(start)) / DAY, self.days)
        happened, death = self.endings(records, samples)
        to_outcome, to_death = days_until(happened, start), days_until(death, start)
        if ((to_outcome <= self.days) != samples.label)[keep].any():
            raise MlrlError(f"task={self.name} has an outcome() of its own, so it cannot take task.horizons.")
        # By the calendar, since a clock time may lie on the day after the last, and yet within as many times 24 hours.
        has_outcome = (to_outcome <= seen) & ~(day_of(happened) > last_day)
        has_died = (to_death <= seen) & ~samples.label
        ending = np.select([has_outcome, has_died], [OUTCOME, DEATH], CENSORED)
        days = np.select([has_outcome, has_died], [to_outcome, to_death], seen)
        unfollowed = {UNDATED_DEATH: undated_deaths(records)[samples.patient], "forecasts with no follow-up": seen < 1}
        keep = apply_exclusions(tally, keep, unfollowed.items())
        tally.note("forecasts with a death before the outcome, which competes with it", keep & (ending == DEATH))
        is_censored = (ending == CENSORED) & (days < self.days)
        tally.note("forecasts that are censored before the last horizon", keep & is_censored)
        return TimedSamples.of(samples, days, ending, self.horizons), keep

    def _last_day_followed(self, records: Records, anchors: Anchors, end: np.datetime64) -> Array:
        """NaT where nothing ends the follow-up."""
        last_day = np.full(len(anchors), end, "M8[D]")
        if records.periods.limit_follow_up:
            last_day = np.fmin(last_day, lost_after(records, anchors))
        return np.fmin(last_day, _deaths_followed_until(records, anchors)) if self.counts_deaths else last_day


class EventForecast(WindowForecast):
    """Of anything but death, which may therefore come first."""

    death: Death = "negative"

    @model_validator(mode="after")
    def _death_competes(self) -> Self:
        if self.horizons and self.death == "exclude":
            raise MlrlError("With task.horizons a death competes with the outcome. Leave out task.death=exclude.")
        return self

    @property
    def counts_deaths(self) -> bool:
        return self.death != "negative"

    def outcome_in_words(self) -> str:
        competes = self.horizons and self.death == "negative"
        of_death = "; a death before that competes" if competes else death_in_words(self.death)
        return super().outcome_in_words() + of_death

    def refusal(self, records: Records) -> str | None:
        if self.counts_deaths and (reason := deaths_unknown(records, self.days)):
            return f"with task.death={self.death} {reason}"
        return super().refusal(records)

    def end_of_data(self, records: Records, tally: Metadata) -> np.datetime64:
        """Where deaths decide labels too, it is the earlier of the two ends."""
        end = super().end_of_data(records, tally)
        if not self.counts_deaths:
            return end
        of_deaths = Metadata()
        if end_of_data(records, "death", of_deaths) < end:
            tally.end, tally.end_basis = of_deaths.end, of_deaths.end_basis
        tally.notes += [note for note in of_deaths.notes if note not in tally.notes]
        return np.datetime64(tally.end or "NaT", "D")

    def endings(self, records: Records, anchors: Anchors) -> tuple[Array, Array]:
        happened, death = self._outcome_and_death(records, anchors)
        if self.death == "positive":
            return np.fmin(happened, death), np.full(len(anchors), NO_TIME)
        return happened, death

    def _outcome_and_death(self, records: Records, anchors: Anchors) -> tuple[Array, Array]:
        happened, death = self.next_outcome(records, anchors), time_of_death(records, anchors)
        # A stay shows that the patient lived until then, and its codes become known only at its end.
        stays = records.visits.take(np.flatnonzero(records.visits.inpatient))
        last_stay = latest_by(stays.patient, np.fmax(stays.admitted, stays.discharged), len(records.patients))
        too_late = day_of(happened) > day_of(np.fmax(death, last_stay[anchors.patient]))
        return np.where(too_late & ~np.isnat(death), NO_TIME, happened), death

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        happened, death = self._outcome_and_death(records, anchors)
        outcome = self.within_window(records, anchors, happened)
        died_first = is_by(death, outcome.closes) & ~outcome.label
        if self.death == "positive":
            outcome = self.within_window(records, anchors, np.fmin(happened, death))
        return outcome if self.horizons else with_competing_death(outcome, died_first, self.death)


def days_later(records: Records, anchors: Anchors, days: int) -> Array:
    """From an admission that is only a date, as from any date, calendar days count."""
    is_dated = (anchors.stay != BLANK) & is_date_only(records.visits.admitted[anchors.stay])
    return np.where(is_dated, end_of_day(anchors.time), anchors.time) + days * DAY


def time_of_death(records: Records, anchors: Anchors) -> Array:
    """At the end of its day, since windows count a death by calendar days."""
    return end_of_day(records.patients.death)[anchors.patient]


def deaths_unknown(records: Records, days: int) -> str | None:
    """Why the records cannot say who died within so many days."""
    followed = records.metadata.follow_up_days
    if not (records.metadata.has_death_dates and records.metadata.dated):
        return "needs dates of death and of visits, which this data lacks"
    if followed and days > followed:
        return f"over {days} days looks past the {followed} days for which this data follows deaths"
    return None


def _deaths_not_followed(records: Records, anchors: Anchors, closes: Array) -> dict[str, Array]:
    """As `Outcome.unknown`."""
    if not (followed := records.metadata.follow_up_days):
        return {}
    reason = (
        f"forecasts whose window ends over {followed} days after the last visit, when deaths are no longer followed"
    )
    return {reason: day_of(closes) > _deaths_followed_until(records, anchors)}


def _deaths_followed_until(records: Records, anchors: Anchors) -> Array:
    """NaT with no such limit. A later visit would extend the follow-up, but only for those who lived to have it."""
    followed = records.metadata.follow_up_days
    since = np.where((anchors.stay == BLANK) & bool(followed), records.visits.discharged[anchors.last], NO_TIME)
    return day_of(since) + (followed or 0) * DAY


def within_gap(records: Records, anchors: Anchors, happened: Array, gap_days: int) -> dict[str, Array]:
    """As `Outcome.left_out`."""
    if not gap_days:
        return {}
    reason = f"forecasts with the outcome within the gap of {days_in_words(gap_days)}"
    return {reason: is_by(happened, days_later(records, anchors, gap_days))}


def with_competing_death(outcome: Outcome, died_first: Array, death: Death) -> Outcome:
    """Applies task.death to the mask `died_first`, and counts it."""
    words = "forecasts with a death before the outcome"
    if death == "exclude":
        return replace(outcome, left_out={**outcome.left_out, words: died_first})
    label = outcome.label | died_first if death == "positive" else outcome.label
    return replace(outcome, label=label, noted={f"{words}, counted as {death}": died_first})


def gap_in_words(gap_days: int) -> str:
    return f", given none within {days_in_words(gap_days)}" if gap_days else ""


def death_in_words(death: Death) -> str:
    meaning = {"negative": "counts as no", "positive": "counts as yes", "exclude": "leaves the sample out"}
    return f"; a death before that {meaning[death]}"
