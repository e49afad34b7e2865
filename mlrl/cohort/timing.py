"""When a question is asked: the choices of task.at. Training and scoring share them."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import ClassVar

import numpy as np

from mlrl.arrays import Array, earliest_by, latest_by, ranges, run_starts, time_keys, with_spare
from mlrl.cohort.follow_up import last_day
from mlrl.cohort.samples import Anchors, Exclusion
from mlrl.cohort.stays import earliest_later_admission, fatal_so_far, in_hospital, stay_ends, undated_deaths
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK
from mlrl.sources.records import Records
from mlrl.sources.times import DAY, SECOND, day_of, days_between, end_of_day, far_future, is_date_only, known_at

DEAD, IN_HOSPITAL, NO_VISIT, NO_STAY = "a death is recorded", "still in hospital", "no visit", "no inpatient stay"
MOST_UNSEEN = 3653 * DAY
MISDATED = "stays with one date missing or impossible", "the stay has an impossible date"
NEEDS_DATES, NEEDS_STAYS = "needs dates, which this data lacks", "needs inpatient stays, and this data has none"


@dataclass(frozen=True)
class Timing:
    """At the end of every visit. A subclass chooses other moments, or fewer."""

    unit: ClassVar[str] = "visits"  # what its moments are called, in counts
    none: ClassVar[str] = NO_VISIT  # the reason for a patient who has no moment
    # Whether the latest risk is one to act on now, so that a patient who has died since gets none.
    is_for_the_living: ClassVar[bool] = False
    conditions: ClassVar[tuple[str, ...]] = ()  # on patients, for the question's sentence
    needs_dates: ClassVar[str | None] = None  # why it cannot be asked of data that has none

    def in_words(self, each: str) -> str:
        """How the question's sentence begins. `each` is that word, or what stands in its place."""
        return f"At the end of {each} visit"

    def refusal(self, records: Records) -> str | None:
        """Why nothing can be learned at these moments, from data that has dates if it needs them."""
        return None

    def moments(self, records: Records) -> Anchors:
        """In the order of patients and time, with those that `exclusions` then leaves out."""
        return Anchors.at_end_of(records, np.arange(len(records.visits)))

    def exclusions(self, records: Records, anchors: Anchors) -> list[Exclusion]:
        """The first that applies is the reason."""
        return [Exclusion("stays with no discharge", IN_HOSPITAL, records.open_stays[anchors.last])]

    def rank(self, records: Records, anchors: Anchors) -> Array:
        """A patient's latest moment is the last among those of the highest rank."""
        return ~records.open_stays[anchors.last]

    def on(self, records: Records, day: date) -> Anchors | None:
        """A moment for each patient at the end of that day, if a model of this timing can be asked then."""
        return None


@dataclass(frozen=True)
class AnyTime(Timing):
    """For a task that brings its own times."""

    def exclusions(self, records: Records, anchors: Anchors) -> list[Exclusion]:
        return [
            Exclusion("labels with no visit", NO_VISIT, anchors.last == BLANK),
            *super().exclusions(records, anchors),
        ]

    def on(self, records: Records, day: date) -> Anchors:
        if not records.metadata.dated:
            raise MlrlError(f"at={day} {NEEDS_DATES}.")
        patient = np.arange(len(records.patients))
        return Anchors.at_times(records, patient, np.full(len(patient), end_of_day(np.array(day, "M8[s]"))))


@dataclass(frozen=True)
class StayEnds(Timing):
    """At the end of each inpatient stay, fatal or not."""

    def in_words(self, each: str) -> str:
        return f"At the end of {each} inpatient stay"

    def refusal(self, records: Records) -> str | None:
        return (
            None if records.visits.inpatient.any() else f"at discharge {NEEDS_STAYS}; task.at=visit asks at any visit"
        )

    def exclusions(self, records: Records, anchors: Anchors) -> list[Exclusion]:
        visits, stay = records.visits, anchors.last
        earlier = np.where(run_starts(visits.patient)[stay], BLANK, stay - 1)
        late = day_of(visits.admitted[stay]) > day_of(records.patients.death)[anchors.patient]
        return [
            _outpatient(records, anchors),
            *super().exclusions(records, anchors),
            Exclusion(
                "stays that begin after a death", DEAD, fatal_so_far(records)[earlier] | (late & ~visits.died[stay])
            ),
        ]

    def rank(self, records: Records, anchors: Anchors) -> Array:
        return 2 * records.visits.inpatient[anchors.last] + super().rank(records, anchors)


@dataclass(frozen=True)
class Discharges(StayEnds):
    """As the patient leaves hospital alive."""

    is_for_the_living: ClassVar[bool] = True

    def in_words(self, each: str) -> str:
        return f"At {each} inpatient discharge"

    def exclusions(self, records: Records, anchors: Anchors) -> list[Exclusion]:
        visits, stay = records.visits, anchors.last
        late = day_of(anchors.time) > day_of(records.patients.death)[anchors.patient]
        transfer = days_between(visits.discharged, earliest_later_admission(visits, visits.inpatient)) <= 0
        return [
            _outpatient(records, anchors),
            Exclusion("visits at or after a fatal one", DEAD, fatal_so_far(records)[stay]),
            *Timing.exclusions(self, records, anchors),
            Exclusion(*MISDATED, visits.misdated[stay]),
            Exclusion("visits that end after the recorded death", DEAD, late),
            _undated_death("stays", records, anchors),
            Exclusion("discharges that are transfers", "transferred to another stay", transfer[stay]),
        ]


@dataclass(frozen=True)
class Admissions(Timing):
    """Some hours into each inpatient stay."""

    hours: int

    unit: ClassVar[str] = "inpatient stays"
    none: ClassVar[str] = NO_STAY
    needs_dates: ClassVar[str] = "at admission needs dates to tell what was known by then, and this data has none"

    def in_words(self, each: str) -> str:
        if not self.hours:
            return f"At the start of {each} inpatient stay"
        return f"{self._hours} into {each} inpatient stay that is still going on"

    def refusal(self, records: Records) -> str | None:
        return None if records.visits.inpatient.any() else NEEDS_STAYS

    def moments(self, records: Records) -> Anchors:
        visits = records.visits
        stays = np.flatnonzero(visits.inpatient)
        stays = stays[np.argsort(time_keys(visits.patient[stays], visits.admitted[stays]), kind="stable")]
        time = visits.admitted[stays] + np.timedelta64(self.hours, "h")
        return Anchors.at_times(records, visits.patient[stays], time, stays)

    def exclusions(self, records: Records, anchors: Anchors) -> list[Exclusion]:
        visits, stay, time = records.visits, anchors.stay, anchors.time
        discharged = stay_ends(records, stay)
        # A discharge that is only a date may lie at any hour of it.
        is_over = np.where(is_date_only(discharged), discharged <= day_of(time), visits.over_at()[stay] <= time)
        dead = fatal_so_far(records)[anchors.last] | (known_at(records.patients.death)[anchors.patient] <= time)
        by_then = f"within {self._hours}" if self.hours else "as they began, or on that day if only the day is known"
        return [
            Exclusion(*MISDATED, visits.misdated[stay]),
            Exclusion(f"stays that were over {by_then}", "the stay was over by then", is_over),
            Exclusion("stays of a patient who had died by then", DEAD, dead),
            Exclusion(
                f"stays of under {self._hours} so far",
                f"not yet {self._hours} in hospital",
                _is_to_come(records, time) & np.isnat(discharged),
            ),
        ]

    def rank(self, records: Records, anchors: Anchors) -> Array:
        return np.isnat(records.visits.over_at()[anchors.stay])

    @property
    def _hours(self) -> str:
        return "1 hour" if self.hours == 1 else f"{self.hours} hours"


@dataclass(frozen=True)
class DailyVisits(Timing):
    """At the end of each day's last visit, of any kind, for a patient who is not in hospital."""

    is_for_the_living: ClassVar[bool] = True
    needs_dates: ClassVar[str] = f"with task.at=visit {NEEDS_DATES}"

    def in_words(self, each: str) -> str:
        return f"At the end of {each} visit (a day's last, outside hospital and not on a day of admission)"

    def exclusions(self, records: Records, anchors: Anchors) -> list[Exclusion]:
        visits, visit = records.visits, anchors.last
        day = time_keys(visits.patient, day_of(visits.discharged))
        admission_days = time_keys(visits.patient, day_of(visits.admitted))[visits.inpatient]
        death = records.patients.death[anchors.patient]
        # A stay that is marked as survived puts a death on its last day after the discharge.
        dead = np.where(visits.inpatient[visit], day_of(death) < day_of(anchors.time), known_at(death) <= anchors.time)
        return [
            *super().exclusions(records, anchors),
            Exclusion(
                "visits that another follows on the same day",
                "a later visit",
                (day == with_spare(day[1:], BLANK))[visit],
            ),
            Exclusion("visits of a patient who had died by their end", DEAD, fatal_so_far(records)[visit] | dead),
            _undated_death("visits", records, anchors),
            Exclusion(
                "visits with one date missing or impossible", "the visit has an impossible date", visits.misdated[visit]
            ),
            _in_hospital("visits", records, anchors),
            Exclusion("visits on a day of admission", "admitted on that day", np.isin(day[visit], admission_days)),
            Exclusion(
                "visits after data.end or today",
                "the visit is still to come",
                _is_to_come(records, day_of(anchors.time)),
            ),
        ]

    def rank(self, records: Records, anchors: Anchors) -> Array:
        return super().rank(records, anchors) & ~_is_to_come(records, day_of(anchors.time))


@dataclass(frozen=True)
class YearEnds(AnyTime):
    """As each 31 December ends, whether or not the patient is at a visit."""

    unit: ClassVar[str] = "year ends"
    conditions: ClassVar[tuple[str, ...]] = ("are alive", "are observed", "are not in hospital", "have had a visit")
    needs_dates: ClassVar[str] = f"on a date {NEEDS_DATES}"

    def in_words(self, each: str) -> str:
        return f"At {each} year end"

    def refusal(self, records: Records) -> str | None:
        has_own_ends = not np.isnat(records.periods.last_ends(len(records.patients))).any()
        if records.metadata.shifted_dates and not (has_own_ends or records.metadata.end):
            return (
                "at year ends needs to know who was followed then; with shifted dates, give observed_until or data.end"
            )
        return None

    def moments(self, records: Records) -> Anchors:
        """From the year of a patient's first visit to that in which their follow-up, their life or the data ends."""
        patients, visits = records.patients, records.visits
        first = earliest_by(visits.patient, visits.admitted, len(patients))
        # A placeholder for "never" in data.end or observed_until would otherwise bring thousands of years.
        end = np.fmin(last_day(records), day_of(visits.admitted).max() + MOST_UNSEEN)
        last = np.fmin.reduce([records.periods.last_ends(len(patients)), patients.death, np.full(len(patients), end)])
        seen = np.flatnonzero(~np.isnat(first) & ~np.isnat(last))
        first_year, last_year = (times[seen].astype("M8[Y]").view(np.int64) for times in (first, last))
        counts = np.maximum(last_year - first_year + 1, 1)
        new_year = (ranges(first_year, counts) + 1).astype("M8[Y]").astype("M8[s]")
        return Anchors.at_times(records, np.repeat(seen, counts), new_year - SECOND)

    def exclusions(self, records: Records, anchors: Anchors) -> list[Exclusion]:
        unit, day = self.unit, day_of(anchors.time)
        dead = fatal_so_far(records)[anchors.last] | (day_of(records.patients.death)[anchors.patient] <= day)
        start, end = records.periods.around(anchors.patient, anchors.time)
        outside = ((day < day_of(start)) | (day > day_of(end))) & records.periods.limit_follow_up
        return [
            Exclusion(f"{unit} with a death by then", DEAD, dead),
            _undated_death(unit, records, anchors),
            Exclusion(f"{unit} not under observation then", "not under observation then", outside),
            _in_hospital(unit, records, anchors),
            Exclusion(f"{unit} with no visit ended by then", NO_VISIT, anchors.last == BLANK),
            Exclusion(f"{unit} after data.end or today", "that day is still to come", _is_to_come(records, day)),
        ]

    def rank(self, records: Records, anchors: Anchors) -> Array:
        """Beyond the year of a patient's own last record, only other patients could say that the data goes on."""
        visits, count = records.visits, len(records.patients)
        seen = latest_by(visits.patient, np.fmax(visits.admitted, visits.discharged), count)
        last = np.fmax.reduce([seen, records.periods.last_ends(count), records.patients.death])
        is_own = anchors.time.astype("M8[Y]") <= last.astype("M8[Y]")[anchors.patient]
        return (is_own | bool(records.metadata.end)) & ~_is_to_come(records, day_of(anchors.time))


@dataclass(frozen=True)
class OneDate(YearEnds):
    """As one day ends."""

    day: date

    unit: ClassVar[str] = "patients"

    def in_words(self, each: str) -> str:
        return f"At the end of {self.day}"

    def refusal(self, records: Records) -> str | None:
        if records.metadata.shifted_dates:
            return f"with task.at={self.day} needs real calendar dates, and this data's are shifted"
        return super().refusal(records)

    def moments(self, records: Records) -> Anchors:
        return self.on(records, self.day)


def _outpatient(records: Records, anchors: Anchors) -> Exclusion:
    outpatient = ~records.visits.inpatient[anchors.last]
    return Exclusion("outpatient visits, which are read but not forecast from", NO_STAY, outpatient)


def _undated_death(unit: str, records: Records, anchors: Anchors) -> Exclusion:
    whose = unit if unit == "patients" else f"{unit} of a patient"
    return Exclusion(f"{whose} whose death has no usable date", DEAD, undated_deaths(records)[anchors.patient])


def _in_hospital(unit: str, records: Records, anchors: Anchors) -> Exclusion:
    applies = in_hospital(records.visits, anchors.patient, anchors.time)
    return Exclusion(f"{unit} during a hospital stay, or after one with no discharge", IN_HOSPITAL, applies)


def _is_to_come(records: Records, time: Array) -> Array:
    """Later than data.end, or than this machine's clock. Dates that were moved far ahead say nothing of the latter."""
    metadata, now = records.metadata, np.datetime64(datetime.now(), "s")
    in_future = (time > now) & (time <= far_future()) & (not metadata.shifted_dates)
    return in_future | (day_of(time) > np.datetime64(metadata.end or "NaT", "D"))
