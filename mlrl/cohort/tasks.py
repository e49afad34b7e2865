"""mlrl's own tasks, and choosing one by name."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from mlrl.cohort.follow_up import Followed, stated_end
from mlrl.cohort.forecasts import earliest_later_admission, next_among, unknown_endings, visit_offsets
from mlrl.cohort.labels import LabelFile, read_labels
from mlrl.cohort.samples import Anchors, Samples, apply_exclusions
from mlrl.cohort.task import Forecast, Outcome, Task
from mlrl.errors import MlrlError
from mlrl.registry import TASKS
from mlrl.sources.column import BLANK
from mlrl.sources.records import Metadata, Records
from mlrl.sources.source import Source
from mlrl.sources.times import DAY, NO_TIME, day_of, days_between

Days = Annotated[int, Field(gt=0, le=36_500)]
FLAGGED_READMISSION_DAYS = 30
NEEDS_DEATHS = "needs deaths, which this data does not record"


@TASKS.register("mortality")
class Mortality(Forecast):
    days: Days

    follows: ClassVar[Followed] = "death"
    covers_every_discharge: ClassVar[bool] = True
    is_public: ClassVar[bool] = True

    def in_words(self) -> str:
        return f"At each inpatient discharge, the risk of death within {self.days} days."

    def refusal(self, records: Records) -> str | None:
        followed = records.metadata.follow_up_days
        if not (records.metadata.has_death_dates and records.metadata.dated):
            return "needs dates of death and of visits, which this data lacks"
        if followed and self.days > followed:
            return f"with task.days={self.days} looks past the {followed} days for which this data follows deaths"
        return super().refusal(records)

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        closes = anchors.time + self.days * DAY
        return Outcome(day_of(records.patients.death)[anchors.patient] <= day_of(closes), closes)


@TASKS.register("readmission")
class Readmission(Forecast):
    days: Days
    unplanned: bool = False

    follows: ClassVar[Followed] = "admission"
    covers_every_discharge: ClassVar[bool] = True
    is_public: ClassVar[bool] = True

    def in_words(self) -> str:
        admission = "an unplanned inpatient admission" if self.unplanned else "an inpatient admission"
        return f"At each inpatient discharge, the risk of {admission} within {self.days} days."

    def refusal(self, records: Records) -> str | None:
        flagged = FLAGGED_READMISSION_DAYS
        if not (records.metadata.dated or records.metadata.flags_readmission):
            return "needs dates, which this data lacks"
        if not records.metadata.dated and self.days != flagged:
            return f"with task.days={self.days} needs dates; this data flags only {flagged}-day readmission"
        if self.unplanned and not records.metadata.has_planned:
            return "with task.unplanned=true needs to know which admissions were planned, which this data does not say"
        return super().refusal(records)

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        visits = records.visits
        counts = visits.inpatient & ~visits.planned if self.unplanned else visits.inpatient
        gap = days_between(visits.discharged, earliest_later_admission(visits, counts))
        readmitted = gap <= self.days if records.metadata.dated else visits.readmitted
        return Outcome(readmitted[anchors.last], anchors.time + self.days * DAY)


@TASKS.register("next_visit_mortality")
class NextVisitMortality(Forecast):
    follows: ClassVar[Followed] = "death_in_hospital"
    is_public: ClassVar[bool] = True

    def in_words(self) -> str:
        return "At each inpatient discharge, the risk of death in the next stay, if readmitted."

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

    def refusal(self, records: Records) -> str | None:
        return None if records.tells_how_stays_end else NEEDS_DEATHS

    def samples(self, records: Records, source: Source, tally: Metadata) -> Samples:
        patients, offsets, end = records.patients, visit_offsets(records), stated_end(records, tally)
        anchors = Anchors.at_end_of(records, offsets[1:] - 1)
        exclusions = {
            "patients with fewer than two visits": np.diff(offsets) < 2,
            f"patients with a visit past the end of the data, {end}": day_of(anchors.time) > end,
        }
        keep = apply_exclusions(tally, np.ones(len(patients), bool), exclusions.items())
        died = patients.dead & ~(day_of(patients.death) > end)
        return Samples.labelled(anchors, died, np.full(len(patients), NO_TIME)).take(keep)


@TASKS.register("labels")
class Labels(Task):
    path: LabelFile = None
    days: Days | None = None

    at_any_time: ClassVar[bool] = True

    def in_words(self) -> str:
        return "The outcome in the label file, from the visits that had ended by each label's time."

    def refusal(self, records: Records) -> str | None:
        return None if records.metadata.dated else "needs dates, which this data lacks"

    def samples(self, records: Records, source: Source, tally: Metadata) -> Samples:
        patient, time, label = read_labels(self.path, records, source, tally)
        anchors, end = Anchors.at_times(records, patient, time), stated_end(records, tally)
        closes = time + self.days * DAY if self.days else np.full(len(time), NO_TIME)
        exclusions = {
            "labels with no visit ended by their time": anchors.last == BLANK,
            f"labels whose window runs past the end of the data, {end}": day_of(np.fmax(time, closes)) > end,
        }
        keep = apply_exclusions(tally, np.ones(len(time), bool), exclusions.items())
        return Samples.labelled(anchors, label, closes).take(keep)


def build_task(values: Mapping[str, Any]) -> Task:
    """The task that the `task` keys describe. A key that it has no use for is refused, unless it asks for nothing."""
    kind: type[Task] = TASKS[values["name"]]
    for key, value in values.items():
        if key not in kind.model_fields and value:
            raise MlrlError(f"task={values['name']} has no use for task.{key}={value}. Leave it out.")
    return kind.parse({key: value for key, value in values.items() if key in kind.model_fields}, "task")


def make_samples(records: Records, task: Task, source: Source, tally: Metadata) -> Samples:
    """The task's samples. One that the records cannot answer is refused, with those that they can."""
    unused = ", ".join(records.metadata.unused_columns)
    if reason := task.refusal(records):
        others = [
            Mortality(name="mortality", days=FLAGGED_READMISSION_DAYS),
            Readmission(name="readmission", days=FLAGGED_READMISSION_DAYS),
            NextVisitMortality(name="next_visit_mortality"),
            PaperMortality(name="mortality_paper"),
        ]
        answerable = [other.name for other in others if not other.refusal(records)]
        raise MlrlError(
            f"task={task.name} {reason}. This data can answer: {', '.join(answerable or ['none'])}."
            + (f" These of its columns were not used: {unused}." if unused else "")
        )
    if task.is_forecast and not records.patients.dead.any():
        remedy = (
            f" If one of its unused columns ({unused}) marks them, name it with data.columns.died, or in the layout."
        )
        tally.notes.append(
            "Found no deaths in this data, so every stay counts as survived." + (remedy if unused else "")
        )
    return task.samples(records, source, tally)
