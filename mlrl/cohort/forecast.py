"""A question that is put together from keys: when it is asked, of whom, and with an outcome that a subclass gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, ValidationInfo, field_validator, model_validator

from mlrl.arrays import Array, earliest_by, run_starts
from mlrl.cohort import code_sets
from mlrl.cohort.code_sets import CodeSet
from mlrl.cohort.follow_up import Followed, end_of_data, lost_to_follow_up
from mlrl.cohort.samples import Anchors, Exclusion, Samples, apply_exclusions, begin_flow, passes
from mlrl.cohort.stays import undated_deaths
from mlrl.cohort.task import Task, View
from mlrl.cohort.timing import NEEDS_DATES, Admissions, DailyVisits, Discharges, OneDate, Timing, YearEnds
from mlrl.errors import MlrlError
from mlrl.sources.records import Metadata, Records
from mlrl.sources.source import Source
from mlrl.sources.times import day_of, days_between

ADULT_AGE, USUAL_HOURS = 18, 24
NOT_THE_FIRST = "not the patient's first moment that qualifies"
UNDATED_DEATH = "forecasts of a patient whose death has no usable date"
Anchor = Literal["discharge", "admission", "visit", "year_end"]
ANCHORS = get_args(Anchor)
Days = Annotated[int, Field(gt=0, le=36_500)]


def _anchor(given: Any) -> Any:
    try:
        return given if given in ANCHORS else date.fromisoformat(str(given))
    except ValueError:
        raise ValueError(f"use {', '.join(ANCHORS)} or a date such as 2020-12-31") from None


At = Annotated[Anchor | date, BeforeValidator(_anchor)]


@dataclass(frozen=True)
class Outcome:
    """What happened after each of some anchors. The last three hold masks of the anchors, by what to count them as."""

    label: Array  # True or False
    closes: Array  # when the label became known, such as the end of its window; NaT without dates
    unknown: Mapping[str, Array] = field(default_factory=dict)  # those with no label
    left_out: Mapping[str, Array] = field(default_factory=dict)  # those that go though they were followed long enough
    noted: Mapping[str, Array] = field(default_factory=dict)  # those that stay, and are only counted


class Forecast(Task):
    """A subclass implements `outcome` and `outcome_in_words`, and may add to `exclusions`."""

    at: At = "discharge"
    hours: int | None = Field(default=None, ge=0, le=8_760, validate_default=True)  # None but for at=admission
    index: Literal["every", "first"] = "every"
    require: CodeSet = ()
    exclude: CodeSet = ()
    min_age: NonNegativeInt = ADULT_AGE
    max_age: NonNegativeInt | None = None
    history_days: Annotated[int, Field(ge=0, le=36_500)] = 0
    lookback_days: Days | None = None

    # What must still be recorded for the data not to have ended. With None, it ends at its last usual date.
    follows: ClassVar[Followed | None] = None
    # Whether a sample goes if its outcome would be known only after the follow-up has ended.
    is_censored: ClassVar[bool] = True

    @field_validator("hours")
    @classmethod
    def _after_an_admission(cls, hours: int | None, info: ValidationInfo) -> int | None:
        if info.data.get("at") == "admission":
            return USUAL_HOURS if hours is None else hours
        if hours is not None and "at" in info.data:
            raise ValueError(f"it counts from an admission, and this is task.at={info.data['at']}. Leave it out")
        return hours

    @model_validator(mode="after")
    def _ages_agree(self) -> Self:
        if self.max_age is not None and self.max_age < self.min_age:
            raise MlrlError(f"task.max_age={self.max_age} is below task.min_age={self.min_age}. Lower that too.")
        return self

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        raise NotImplementedError(f"{type(self).__name__} must implement outcome().")

    def outcome_in_words(self) -> str:
        """What follows "the risk of"."""
        return f"the outcome that task={self.name} defines"

    def outcome_name(self) -> str:
        return self.outcome_in_words().partition(";")[0]

    @property
    def timing(self) -> Timing:
        if isinstance(self.at, date):
            return OneDate(self.at)
        if self.hours is not None:
            return Admissions(self.hours)
        return {"discharge": Discharges, "visit": DailyVisits, "year_end": YearEnds}[self.at]()

    @property
    def view(self) -> View:
        return View(reads_destination=True, reads_ongoing_stay=self.at == "admission", lookback_days=self.lookback_days)

    @property
    def asks_once(self) -> bool:
        return self.index == "first"

    def in_words(self) -> str:
        when = self.timing.in_words("each patient's first eligible" if self.asks_once else "each")
        conditions = self.conditions()
        who = f"who {code_sets.in_words(conditions, 'and')}" if conditions else ""
        people = f"{self._ages_in_words()} {who}".strip()
        inputs = f"from the last {days_in_words(self.lookback_days)} of records" if self.lookback_days else ""
        parts = [when, people and f"for patients {people}", inputs, f"the risk of {self.outcome_in_words()}"]
        return ", ".join(filter(None, parts)) + "."

    def conditions(self) -> list[str]:
        """Each follows "patients who"."""
        conditions = list(self.timing.conditions)
        if self.history_days:
            conditions.append(f"have {days_in_words(self.history_days)} of history or more")
        if self.require:
            conditions.append(f"have a record of {code_sets.in_words(self.require)}")
        if self.exclude:
            conditions.append(f"have no record of {code_sets.in_words(self.exclude)}")
        return conditions

    def _ages_in_words(self) -> str:
        if self.max_age is not None:
            return f"aged {self.min_age} to {self.max_age}"
        if self.min_age:
            return f"aged {self.min_age} or over{'' if self._needs_age else ' (or of unknown age)'}"
        return ""

    @property
    def _needs_age(self) -> bool:
        return self.min_age > ADULT_AGE or self.max_age is not None

    def refusal(self, records: Records) -> str | None:
        if self._needs_age and np.isnan(records.visits.age).all():
            key = "min_age" if self.max_age is None else "max_age"
            return f"with task.{key}={getattr(self, key)} needs birth dates, which this data lacks"
        return super().refusal(records) or code_sets.nothing_matches("require", self.require, records)

    def needs_dates(self) -> str | None:
        for key in ("history_days", "lookback_days"):
            if getattr(self, key):
                return f"with task.{key}={getattr(self, key)} {NEEDS_DATES}"
        return super().needs_dates()

    def exclusions(self, records: Records, anchors: Anchors) -> list[Exclusion]:
        rules, unit, age = super().exclusions(records, anchors), self.timing.unit, anchors.age(records)

        def leave_out(words: str, applies: Array, reason: str | None = None) -> None:
            rules.append(Exclusion(f"{unit} {words}", reason or words.removeprefix("with "), applies))

        observed_from, _ = records.periods.around(anchors.patient, anchors.time)
        is_early = (day_of(anchors.time) < day_of(observed_from)) & records.periods.limit_follow_up
        leave_out("before the patient's observed_from", is_early, "not under observation then")
        leave_out(f"under the age of {self.min_age}", age < self.min_age)
        if self.max_age is not None:
            leave_out(f"over the age of {self.max_age}", age > self.max_age)
        leave_out("at an unknown age", np.isnan(age) & self._needs_age, "the age is unknown")
        if self.history_days:
            is_short = ~(_days_of_history(records, anchors) >= self.history_days)
            leave_out(f"with under {days_in_words(self.history_days)} of history", is_short)
        if self.require:
            leave_out("with no code of task.require by then", ~self.has_had(self.require, records, anchors))
        if self.exclude:
            leave_out("with a code of task.exclude by then", self.has_had(self.exclude, records, anchors))
        return rules

    def has_had(self, entries: tuple[str, ...], records: Records, anchors: Anchors) -> Array:
        return anchors.have_had(code_sets.events_in(entries, records), records)

    def all_exclusions(self, records: Records, anchors: Anchors) -> list[Exclusion]:
        rules = self.exclusions(records, anchors)
        for rule in rules:
            self._check_array("an Exclusion's mask", rule.applies, "b", len(anchors))
        if not self.asks_once:
            return rules
        passing = np.flatnonzero(passes(rules))
        is_later = np.ones(len(anchors), bool)
        is_later[passing[run_starts(anchors.patient[passing])]] = False
        return [
            *rules,
            Exclusion(f"{self.timing.unit} after the patient's first that qualifies", NOT_THE_FIRST, is_later),
        ]

    def end_of_data(self, records: Records, tally: Metadata) -> np.datetime64:
        return end_of_data(records, self.follows, tally)

    def samples(self, records: Records, source: Source, tally: Metadata) -> Samples:
        end, anchors = self.end_of_data(records, tally), self.timing.moments(records)
        tally.notes += [note for note in code_sets.doubts(self.code_sets, records) if note not in tally.notes]
        rules = ((rule.counted_as, rule.applies) for rule in self.all_exclusions(records, anchors))
        anchors = anchors.take(apply_exclusions(tally, begin_flow(tally, anchors, self.timing.unit), rules))

        # The rules from here on look ahead, so a moment that they drop is never replaced by a later one.
        outcome = self.outcome(records, anchors)
        self._check_array("`label`", outcome.label, "b", len(anchors))
        self._check_array("`closes`", outcome.closes, "M", len(anchors))
        keep = apply_exclusions(tally, np.ones(len(anchors), bool), outcome.unknown.items())
        samples = Samples.labelled(anchors, outcome.label, outcome.closes)
        samples, keep = self.followed(records, samples, end, keep, tally)
        keep = apply_exclusions(tally, keep, outcome.left_out.items())
        for counted_as, applies in outcome.noted.items():
            tally.note(counted_as, keep & applies)
        if self.min_age:
            tally.note("samples at an unknown age, taken to be adults'", keep & np.isnan(anchors.age(records)))
        return samples.take(keep)

    def followed(
        self, records: Records, samples: Samples, end: np.datetime64, keep: Array, tally: Metadata
    ) -> tuple[Samples, Array]:
        """The samples as far as their follow-up shows them, and what is left of the mask `keep`.

        An unfollowed window goes whatever its label, or the positives would stay.
        """
        if not self.is_censored:
            return samples, keep
        unfollowed = {
            UNDATED_DEATH: undated_deaths(records)[samples.patient],
            f"forecasts whose window runs past the end of the data, {end}": day_of(samples.closes) > end,
        }
        keep = apply_exclusions(tally, keep, unfollowed.items())
        lost = lost_to_follow_up(records, samples, samples.closes, keep, tally)
        reason = "forecasts whose window runs past the patient's observed_until"
        return samples, apply_exclusions(tally, keep, [(reason, lost)])

    def _check_array(self, name: str, values: Any, kind: Literal["b", "M"], count: int) -> None:
        if not isinstance(values, np.ndarray) or values.shape != (count,) or values.dtype.kind != kind:
            words = "bool" if kind == "b" else "time"
            raise MlrlError(f"task={self.name} must give {name} as a NumPy array with a {words} for each anchor.")


def days_in_words(days: int) -> str:
    return "1 day" if days == 1 else f"{days} days"


def _days_of_history(records: Records, anchors: Anchors) -> Array:
    """In calendar days, since the patient's period of observation began, or else their first visit."""
    first_visit = earliest_by(records.visits.patient, records.visits.admitted, len(records.patients))
    start, _ = records.periods.around(anchors.patient, anchors.time)
    since = np.where(np.isnat(start), first_visit[anchors.patient], start)
    return days_between(day_of(since), anchors.time)
