"""mlrl's own tasks, and choosing one by name."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from mlrl.arrays import Array, next_times
from mlrl.cohort import code_sets
from mlrl.cohort.code_sets import CodeSet
from mlrl.cohort.follow_up import Followed, stated_end
from mlrl.cohort.forecast import At, Days, Forecast, Outcome
from mlrl.cohort.labels import LabelFile, read_labels
from mlrl.cohort.samples import Anchors, Exclusion, Samples, apply_exclusions, begin_flow
from mlrl.cohort.stay_tasks import NEEDS_DEATHS
from mlrl.cohort.stays import next_among, unknown_endings, visit_offsets
from mlrl.cohort.task import Task
from mlrl.cohort.timing import NEEDS_DATES, NEEDS_STAYS, AnyTime, Timing
from mlrl.cohort.windows import EventForecast, WindowForecast, deaths_unknown, time_of_death
from mlrl.errors import MlrlError
from mlrl.registry import TASKS
from mlrl.sources.column import BLANK
from mlrl.sources.records import Metadata, Records
from mlrl.sources.source import Source
from mlrl.sources.times import DAY, NO_TIME, day_of, known_at

FLAGGED_READMISSION_DAYS = 30
NULL_MEANS_DEFAULT = ("at", "index", "history_days", "gap_days", "death")  # so that settings hold only what was chosen


@TASKS.register("mortality")
class Mortality(WindowForecast):
    days: Days = 90

    follows: ClassVar[Followed] = "death"
    is_public: ClassVar[bool] = True

    def event_in_words(self) -> str:
        return "death"

    def refusal(self, records: Records) -> str | None:
        return deaths_unknown(records, self.days) or super().refusal(records)

    def next_outcome(self, records: Records, anchors: Anchors) -> Array:
        return time_of_death(records, anchors)


@TASKS.register("admission")
class Admission(EventForecast):
    at: At = "visit"
    unplanned: bool = False

    follows: ClassVar[Followed] = "admission"
    is_public: ClassVar[bool] = True

    def event_in_words(self) -> str:
        return "an unplanned inpatient admission" if self.unplanned else "an inpatient admission"

    def refusal(self, records: Records) -> str | None:
        if not records.visits.inpatient.any():
            return NEEDS_STAYS
        return self._needs_planned(records) or super().refusal(records)

    def _needs_planned(self, records: Records) -> str | None:
        if self.unplanned and not records.metadata.has_planned:
            return "with task.unplanned=true needs to know which admissions were planned, which this data does not say"
        return None

    def next_outcome(self, records: Records, anchors: Anchors) -> Array:
        visits = records.visits
        counts = visits.inpatient & ~visits.planned if self.unplanned else visits.inpatient
        # An admission that is only a date counts from the end of its day, or of the stay if that is earlier.
        began = np.fmin(known_at(visits.admitted), known_at(visits.discharged))
        # So the anchor's own admission may seem to follow it.
        after = np.maximum(anchors.time, began[anchors.visit])
        return next_times(anchors.patient, after, visits.patient[counts], began[counts])


@TASKS.register("readmission")
class Readmission(Admission):
    """Data with no dates can answer it if it flags the stays that a readmission followed."""

    at: At = "discharge"
    days: Days = FLAGGED_READMISSION_DAYS

    def outcome_name(self) -> str:
        return f"{'unplanned ' if self.unplanned else ''}readmission within {self.window_in_words()}"

    def refusal(self, records: Records) -> str | None:
        if records.metadata.dated or not records.metadata.flags_readmission:
            return super().refusal(records)
        if self.horizons:
            return f"with task.horizons {NEEDS_DATES}"
        for key, flagged in (("days", FLAGGED_READMISSION_DAYS), ("gap_days", 0), ("death", "negative")):
            if (given := getattr(self, key)) != flagged:
                return f"with task.{key}={given} needs dates; this data flags only 30-day readmission"
        return self._needs_planned(records) or Forecast.refusal(self, records)

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        if records.metadata.dated:
            return super().outcome(records, anchors)
        return Outcome(records.visits.readmitted[anchors.last], anchors.time)


@TASKS.register("diagnosis")
class Diagnosis(EventForecast):
    at: At = "visit"
    codes: CodeSet = ()
    incident: bool = True

    is_public: ClassVar[bool] = True

    @model_validator(mode="after")
    def _has_codes(self) -> Self:
        if not self.codes:
            raise MlrlError(f"task={self.name} needs task.codes, such as task.codes=[icd9:428,icd10:I50].")
        return self

    def event_in_words(self) -> str:
        return f"{'a first' if self.incident else 'a'} record of {code_sets.in_words(self.codes)}"

    def refusal(self, records: Records) -> str | None:
        return super().refusal(records) or code_sets.nothing_matches("codes", self.codes, records)

    def exclusions(self, records: Records, anchors: Anchors) -> list[Exclusion]:
        rules = super().exclusions(records, anchors)
        if self.incident:
            reason = "a code of task.codes by then"
            rules.append(
                Exclusion(f"{self.timing.unit} with {reason}", reason, self.has_had(self.codes, records, anchors))
            )
        return rules

    def next_outcome(self, records: Records, anchors: Anchors) -> Array:
        return anchors.time_of_next(code_sets.events_in(self.codes, records))


@TASKS.register("next_visit_mortality")
class NextVisitMortality(Forecast):
    at: Literal["discharge"] = "discharge"

    follows: ClassVar[Followed] = "death_in_hospital"
    is_public: ClassVar[bool] = True

    def outcome_in_words(self) -> str:
        return "death in the next stay, if readmitted"

    def refusal(self, records: Records) -> str | None:
        return super().refusal(records) if records.tells_how_stays_end else NEEDS_DEATHS

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        visits = records.visits
        following = next_among(visits, visits.inpatient)[anchors.last]
        unknown = {
            "discharges with no next stay": following == BLANK,
            "discharges whose next stay has not ended": (records.open_stays & ~visits.died)[following],
            "discharges whose next stay may or may not have been fatal": unknown_endings(records)[following],
        }
        return Outcome(visits.died[following], np.fmax(visits.discharged, visits.admitted)[following], unknown)


@TASKS.register("mortality_paper")
class PaperMortality(Task):
    is_public: ClassVar[bool] = True

    def in_words(self) -> str:
        return (
            "Any recorded death of a patient with two or more visits, from all of them. "
            "This is no forecast: it reads the codes of the fatal stay."
        )

    def outcome_name(self) -> str:
        return "any recorded death (no forecast)"

    def refusal(self, records: Records) -> str | None:
        return None if records.tells_how_stays_end else NEEDS_DEATHS

    def samples(self, records: Records, source: Source, tally: Metadata) -> Samples:
        patients, offsets, end = records.patients, visit_offsets(records), stated_end(records, tally)
        anchors = Anchors.at_end_of(records, offsets[1:] - 1)
        exclusions = {
            "patients with fewer than two visits": np.diff(offsets) < 2,
            f"patients with a visit past the end of the data, {end}": day_of(anchors.time) > end,
        }
        keep = apply_exclusions(tally, begin_flow(tally, anchors, "patients"), exclusions.items())
        died = patients.dead & ~(day_of(patients.death) > end)
        return Samples.labelled(anchors, died, np.full(len(patients), NO_TIME)).take(keep)


@TASKS.register("labels")
class Labels(Task):
    path: LabelFile = None
    days: Days | None = None

    @property
    def timing(self) -> Timing:
        return AnyTime()

    def in_words(self) -> str:
        return "The outcome in the label file, from the visits that had ended by each label's time."

    def outcome_name(self) -> str:
        return "the outcome in the label file"

    def refusal(self, records: Records) -> str | None:
        return None if records.metadata.dated else NEEDS_DATES

    def samples(self, records: Records, source: Source, tally: Metadata) -> Samples:
        patient, time, label = read_labels(self.path, records, source, tally)
        anchors, end = Anchors.at_times(records, patient, time), stated_end(records, tally)
        closes = time + self.days * DAY if self.days else np.full(len(time), NO_TIME)
        exclusions = {
            "labels with no visit ended by their time": anchors.last == BLANK,
            f"labels whose window runs past the end of the data, {end}": day_of(np.fmax(time, closes)) > end,
        }
        keep = apply_exclusions(tally, begin_flow(tally, anchors, "labels"), exclusions.items())
        return Samples.labelled(anchors, label, closes).take(keep)


def build_task(values: Mapping[str, Any]) -> Task:
    """The task that the `task` keys describe. A key that it has no use for is refused, unless it asks for nothing."""
    kind: type[Task] = TASKS[values["name"]]
    for key, value in values.items():
        if key not in kind.model_fields and value:
            raise MlrlError(f"task={values['name']} has no use for task.{key}={value}. Leave it out.")
    given = {key: value for key, value in values.items() if key in kind.model_fields}
    defaulted = [key for key in given if given[key] is None and key in NULL_MEANS_DEFAULT]
    return kind.parse({key: value for key, value in given.items() if key not in defaulted}, "task")


def make_samples(records: Records, task: Task, source: Source, tally: Metadata) -> Samples:
    """The task's samples. One that the records cannot answer is refused, with those that they can."""
    unused = ", ".join(records.metadata.unused_columns)
    if reason := task.refusal(records):
        others = [TASKS[name](name=name) for name in TASKS.built_in if name not in ("diagnosis", "labels")]
        answerable = [other.name for other in others if not other.refusal(records)]
        raise MlrlError(
            f"task={task.name} {reason}. With default keys, this data can answer: {', '.join(answerable or ['none'])}."
            + (f" These of its columns were not used: {unused}." if unused else "")
        )
    if isinstance(task, Forecast) and not records.patients.dead.any():
        remedy = (
            f" If one of its unused columns ({unused}) marks them, name it with data.columns.died, or in the layout."
        )
        tally.notes.append(
            "Found no deaths in this data, so every stay counts as survived." + (remedy if unused else "")
        )
    return task.samples(records, source, tally)
