"""Where each patient is scored. Nobody is dropped: who has no risk has a reason."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal, Self

import numpy as np

from mlrl.arrays import Array, run_ends
from mlrl.cohort.samples import Anchors, Exclusion, passes
from mlrl.cohort.task import Task
from mlrl.cohort.timing import DEAD, Admissions
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK, Column
from mlrl.sources.records import Records
from mlrl.sources.times import NO_TIME, day_of

At = Literal["latest_visit", "every_visit", "in_hospital"] | date


@dataclass(frozen=True)
class Moments(Anchors):
    """Rows in the order of patients and time. A row is scored if its reason is blank."""

    reason: Column

    @classmethod
    def of(cls, task: Task, records: Records, at: At) -> Self:
        """One row for each patient, or with `every_visit` one for each moment at which the task is asked.

        Those include the moments before a death. A patient who has none keeps their one row.
        """
        if at in ("latest_visit", "every_visit"):
            _check_end(records)
        timing, patients = task.timing, records.patients
        anchors = _candidates(task, records, at)
        rules = task.all_exclusions(records, anchors)
        if at == "in_hospital":
            rules.insert(0, Exclusion("", "not in hospital", ~np.isnat(records.visits.over_at()[anchors.stay])))
        asked = cls(**vars(anchors), reason=_first_reasons(rules, len(anchors)))

        # Where only a first moment qualifies, that one counts as the latest.
        by_rank = np.lexsort((timing.rank(records, anchors), asked.scored & task.asks_once, anchors.patient))
        latest = by_rank[run_ends(anchors.patient[by_rank])]
        every = np.flatnonzero(asked.scored & (at == "every_visit"))
        rows = np.concatenate([every, latest[~np.isin(anchors.patient[latest], anchors.patient[every])]])

        absent = np.setdiff1d(np.arange(len(patients)), anchors.patient)
        blank = np.full(len(absent), BLANK)
        moments = cls(
            np.concatenate([anchors.patient[rows], absent]),
            np.concatenate([anchors.time[rows], np.full(len(absent), NO_TIME)]),
            np.concatenate([anchors.last[rows], blank]),
            np.concatenate([anchors.stay[rows], blank]),
            Column.concatenate([asked.reason[rows], Column.constant(timing.none, len(absent))]),
        )
        dead = patients.dead[moments.patient] & (np.arange(len(moments)) >= len(every))
        if isinstance(at, date):
            dead &= ~(day_of(patients.death)[moments.patient] > day_of(moments.time))
        else:
            dead &= timing.is_for_the_living or at == "in_hospital"
        reason = Column.of([DEAD], np.where(dead, 0, BLANK)).otherwise(moments.reason)
        return replace(moments, reason=reason).take(np.argsort(moments.patient, kind="stable"))

    @property
    def scored(self) -> Array:
        return ~self.reason.filled

    def without(self, defects: Sequence[Exclusion]) -> Self:
        """With reasons for the `defects`, which are masks of the rows that are scored so far."""
        found = _first_reasons(defects, int(self.scored.sum()))
        # With no risk at all because of what the visits hold, the fault lies in the file.
        if len(found) and found.filled.all():
            raise MlrlError(f"Nobody can be scored: {found.text()[0].as_py()}.")
        rows = np.full(len(self), BLANK)
        rows[self.scored] = found.rows
        return replace(self, reason=self.reason.otherwise(Column(rows, found.values)))


def scorable(task: Task, records: Records, at: At = "every_visit") -> Anchors:
    """The anchors that `at` may choose among, and that pass the task's rules."""
    anchors = _candidates(task, records, at)
    return anchors.take(passes(task.all_exclusions(records, anchors)))


def parse_at(at: object) -> At:
    """What the user gave as `at`."""
    if at in ("latest_visit", "every_visit", "in_hospital"):
        return at
    try:
        return date.fromisoformat(str(at).removesuffix(" 00:00:00"))
    except ValueError:
        raise MlrlError(
            f"at={at!r} must be 'latest_visit', 'every_visit', 'in_hospital' or a date such as 2024-12-31."
        ) from None


def asked_on(at: At) -> str:
    """A sentence and a space for a date, which takes the place of the question's own time."""
    return f"Here it is asked at the end of {at}. " if isinstance(at, date) else ""


def _candidates(task: Task, records: Records, at: At) -> Anchors:
    timing = task.timing
    if not records.metadata.dated and (reason := task.needs_dates()):
        raise MlrlError(f"The model's question {reason}.")
    anchors = timing.on(records, at) if isinstance(at, date) else timing.moments(records)
    if anchors is None or (at == "in_hospital" and not isinstance(timing, Admissions)):
        when = timing.in_words("each")
        raise MlrlError(
            f"This model of task={task.name} gives a risk {when[0].lower()}{when[1:]}, so at={at} has no use."
        )
    return anchors


def _first_reasons(rules: Sequence[Exclusion], count: int) -> Column:
    """For each row, the reason of the first rule that applies."""
    if not rules:
        return Column.constant(None, count)
    return Column.of(
        [rule.reason for rule in rules], np.select([rule.applies for rule in rules], range(len(rules)), BLANK)
    )


def _check_end(records: Records) -> None:
    end = records.metadata.end
    if end and (day_of(records.visits.discharged) > np.datetime64(end)).any():
        raise MlrlError(f"data.end={end} ends follow-up, but scoring reads later visits too. Leave it out.")
