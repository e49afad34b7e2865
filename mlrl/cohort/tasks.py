"""The questions that can be asked, and whether some records can answer one."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt

from mlrl.errors import MlrlError, Settings
from mlrl.sources.records import Records
from mlrl.sources.settings import UserPath

FLAGGED_READMISSION_DAYS = 30
ADULT_AGE = 18
KEYS = {
    "mortality": ("days", "min_age"),
    "readmission": ("days", "min_age", "unplanned"),
    "next_visit_mortality": ("min_age",),
    "mortality_paper": (),
    "labels": ("days", "path"),
}


class Task(Settings):
    name: Literal["mortality", "readmission", "next_visit_mortality", "labels", "mortality_paper"]
    days: int | None = Field(default=None, gt=0, le=36_500)
    min_age: NonNegativeInt = ADULT_AGE
    unplanned: bool = False
    path: UserPath | None = None

    @classmethod
    def from_config(cls, values: Mapping[str, Any]) -> Self:
        """Refuses a key that this task would not use, unless its value asks for nothing."""
        task = cls.parse(values, "task")
        for key, value in values.items():
            if value and key not in ("name", *KEYS[task.name]):
                raise MlrlError(f"task={task.name} has no use for task.{key}={value}. Leave it out.")
        return task

    @property
    def is_forecast(self) -> bool:
        return self.name not in ("labels", "mortality_paper")

    @property
    def covers_every_discharge(self) -> bool:
        return self.name in ("mortality", "readmission")

    def in_words(self) -> str:
        return {
            "mortality": f"At each inpatient discharge, the risk of death within {self.days} days.",
            "readmission": f"At each inpatient discharge, the risk of {'an unplanned' if self.unplanned else 'an'} "
            f"inpatient admission within {self.days} days.",
            "next_visit_mortality": "At each inpatient discharge, the risk of death in the next stay, if readmitted.",
            "labels": "The outcome in the label file, from the visits that had ended by each label's time.",
            "mortality_paper": "Any recorded death of a patient with two or more visits, from all of them. "
            "This is no forecast: it reads the codes of the fatal stay.",
        }[self.name]


def check_answerable(records: Records, task: Task) -> None:
    """Refuses a task that the records cannot answer, naming those that they can."""
    if reason := refusal(records, task):
        others = [Task.parse({"name": name, "days": FLAGGED_READMISSION_DAYS}) for name in KEYS if name != "labels"]
        answerable = [other.name for other in others if not refusal(records, other)]
        unused = ", ".join(records.facts.unused_columns)
        raise MlrlError(
            f"task={task.name} {reason}. This data can answer: {', '.join(answerable or ['none'])}."
            + (f" These of its columns were not used: {unused}." if unused else "")
        )


def refusal(records: Records, task: Task) -> str | None:
    """Why the records cannot answer the task, as the rest of a sentence that starts with its name."""
    facts = records.facts
    if task.covers_every_discharge and task.days is None:
        return "needs task.days"
    if task.name == "mortality" and not facts.has_death_dates:
        return "needs dates of death, which this data lacks"
    if task.name == "mortality" and facts.follow_up_days and (task.days or 0) > facts.follow_up_days:
        return (
            f"with task.days={task.days} looks past the {facts.follow_up_days} days for which this data follows deaths"
        )
    if task.name in ("next_visit_mortality", "mortality_paper") and not records.tells_how_stays_end:
        return "needs deaths, which this data does not record"
    if task.name == "readmission" and not facts.dated and task.days != FLAGGED_READMISSION_DAYS:
        return (
            f"with task.days={task.days} needs dates; this data flags only {FLAGGED_READMISSION_DAYS}-day readmission"
        )
    if task.unplanned and not facts.has_planned:
        return "with task.unplanned=true needs to know which admissions were planned, which this data does not say"
    if task.is_forecast and task.min_age > ADULT_AGE and np.isnan(records.visits.age).all():
        return f"with task.min_age={task.min_age} needs birth dates, which this data lacks"
    if task.name == "labels" and not facts.dated:
        return "needs dates, which this data lacks"
    return None
