"""Forecasts of whether something happens within task.days, and what a death that comes first means for them."""

from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from mlrl.arrays import Array, latest_by
from mlrl.cohort.follow_up import end_of_data
from mlrl.cohort.forecast import Days, Forecast, Outcome, days_in_words
from mlrl.cohort.samples import Anchors
from mlrl.cohort.timing import NEEDS_DATES
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK
from mlrl.sources.records import Metadata, Records
from mlrl.sources.times import DAY, NO_TIME, day_of, end_of_day, is_by, is_date_only

Death = Literal["negative", "positive", "exclude"]
GapDays = Annotated[int, Field(ge=0, le=36_500)]


class WindowForecast(Forecast):
    """A subclass implements `next_outcome` and `event_in_words`."""

    days: Days = 365
    gap_days: GapDays = 0

    @model_validator(mode="after")
    def _gap_is_inside(self) -> Self:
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
        return f"{self.event_in_words()} within {days_in_words(self.days)}{gap_in_words(self.gap_days)}"

    def refusal(self, records: Records) -> str | None:
        return super().refusal(records) if records.metadata.dated else NEEDS_DATES

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        return self.within_window(records, anchors, self.next_outcome(records, anchors))

    def within_window(self, records: Records, anchors: Anchors, happened: Array) -> Outcome:
        closes = days_later(records, anchors, self.days)
        unknown = _deaths_not_followed(records, anchors, closes) if self.counts_deaths else {}
        return Outcome(is_by(happened, closes), closes, unknown, within_gap(records, anchors, happened, self.gap_days))


class EventForecast(WindowForecast):
    """Of anything but death, which may therefore come first."""

    death: Death = "negative"

    @property
    def counts_deaths(self) -> bool:
        return self.death != "negative"

    def outcome_in_words(self) -> str:
        return super().outcome_in_words() + death_in_words(self.death)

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

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        happened, death = self.next_outcome(records, anchors), time_of_death(records, anchors)
        # A stay shows that the patient lived until then, and its codes become known only at its end.
        stays = records.visits.take(np.flatnonzero(records.visits.inpatient))
        last_stay = latest_by(stays.patient, np.fmax(stays.admitted, stays.discharged), len(records.patients))
        too_late = day_of(happened) > day_of(np.fmax(death, last_stay[anchors.patient]))
        happened = np.where(too_late & ~np.isnat(death), NO_TIME, happened)
        outcome = self.within_window(records, anchors, happened)
        died_first = is_by(death, outcome.closes) & ~outcome.label
        if self.death == "positive":
            outcome = self.within_window(records, anchors, np.fmin(happened, death))
        return with_competing_death(outcome, died_first, self.death)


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
        return f"with task.days={days} looks past the {followed} days for which this data follows deaths"
    return None


def _deaths_not_followed(records: Records, anchors: Anchors, closes: Array) -> dict[str, Array]:
    """As `Outcome.unknown`. A later visit would extend the follow-up, but only for those who lived to have it."""
    if not (followed := records.metadata.follow_up_days):
        return {}
    until = day_of(records.visits.discharged[anchors.last]) + followed * DAY
    reason = (
        f"forecasts whose window ends over {followed} days after the last visit, when deaths are no longer followed"
    )
    return {reason: (anchors.stay == BLANK) & (day_of(closes) > until)}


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
