"""Further outcomes at every training visit, for models that learn from more than the task's own label."""

from contextlib import suppress
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from mlrl.arrays import Array, time_keys
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.follow_up import FollowUpError
from mlrl.cohort.forecast import Forecast
from mlrl.cohort.samples import Samples
from mlrl.cohort.stay_tasks import LongStay
from mlrl.cohort.stays import next_among, unknown_endings
from mlrl.cohort.task import Task
from mlrl.cohort.tasks import Mortality, NextVisitMortality, Readmission
from mlrl.cohort.windows import WindowForecast
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK
from mlrl.sources.records import DESTINATION, Metadata
from mlrl.sources.source import Source
from mlrl.sources.times import day_of

OUTCOMES = ("died_in_visit", "returns", "next_visit_mortality", "readmission", "mortality")
WINDOWS = {"half_window": 0.5, "longer_window": 1.5, "longest_window": 2.5}  # as multiples of task.days
STAYS = {"stay_over_5_days": 5, "stay_over_10_days": 10, "stay_over_20_days": 20}
DESTINATIONS = ("commonest_destination", "second_destination", "third_destination")
RELATED = (*WINDOWS, *STAYS, *DESTINATIONS)


def visit_outcomes(cohort: Cohort) -> Array:
    """[visits, OUTCOMES]. NaN outside the training visits, and where the data cannot tell."""
    records, visits = cohort.records, cohort.records.visits
    outcomes = np.full((len(visits), len(OUTCOMES)), np.nan, np.float32)
    if records.tells_how_stays_end:
        known = visits.inpatient & ~unknown_endings(records)
        outcomes[known, 0] = visits.died[known]
    outcomes[~visits.died, 1] = (next_among(visits, visits.inpatient & cohort.training_visits) != BLANK)[~visits.died]
    min_age = cohort.task.min_age if isinstance(cohort.task, Forecast) else 0
    forecasts = {
        "next_visit_mortality": NextVisitMortality(name="next_visit_mortality", min_age=min_age),
        "readmission": Readmission(name="readmission", days=30, min_age=min_age),
        "mortality": Mortality(name="mortality", days=90, min_age=min_age),
    }
    for name, task in forecasts.items():
        if (samples := _known_samples(task, cohort)) is not None:
            outcomes[samples.last, OUTCOMES.index(name)] = samples.label
    outcomes[~cohort.training_visits] = np.nan
    return outcomes


def related_outcomes(cohort: Cohort, visit: Array, time: Array, is_sample: Array) -> Array:
    """[moments, RELATED] at these moments of training patients, each named after a visit. NaN where unknown.

    They are the task's own outcome over other windows and, for a sample that cannot read them, the length of its stay
    and where the patient went after it.
    """
    outcomes = pd.DataFrame(np.nan, time_keys(visit, time), RELATED, np.float32)
    for name, question in _related_questions(cohort.task).items():
        if (samples := _known_samples(question, cohort)) is not None:
            label = pd.Series(samples.label, time_keys(samples.visit, samples.time), np.float32)
            outcomes[name] = label[~label.index.duplicated()].reindex(outcomes.index).to_numpy()
    view = cohort.task.view
    if view.reads_ongoing_stay or not view.reads_destination:
        outcomes = outcomes.assign(**_destinations(cohort, visit, is_sample))
    return outcomes.to_numpy(np.float32)


def _related_questions(task: Task) -> dict[str, Task]:
    """Those of WINDOWS and STAYS that go with the task, by name."""
    wanted: dict[str, tuple[type[Task], dict[str, Any]]] = {}
    if isinstance(task, WindowForecast | LongStay):
        for name, times in WINDOWS.items():
            wanted[name] = type(task), dict(task) | {"days": ceil(task.days * times)} | _yes_or_no(task)
    if isinstance(task, Forecast) and task.view.reads_ongoing_stay:
        for name, days in STAYS.items():
            wanted[name] = LongStay, {"name": name, "days": days, "hours": task.hours, "min_age": 0}
    questions = {}
    for name, (kind, keys) in wanted.items():
        with suppress(MlrlError):  # a window inside the gap, or a length that every stay has reached already
            questions[name] = kind.parse(keys, "task")
    return questions


def _yes_or_no(task: Task) -> dict[str, Any]:
    return {"horizons": ()} if isinstance(task, WindowForecast) else {}


def _destinations(cohort: Cohort, visit: Array, is_sample: Array) -> dict[str, Array]:
    """By its name in DESTINATIONS, whether each of these visits led to one of the commonest places. NaN if unknown."""
    records = cohort.records
    events = records.events.take(records.events.code.matches(f"^{DESTINATION}:") & (records.events.visit != BLANK))
    by_visit = np.full(len(records.visits), BLANK)
    by_visit[events.visit] = events.code.rows
    place = by_visit[visit]
    has_ended = is_sample & cohort.training_visits[visit] & ~records.open_stays[visit]
    known = has_ended & ((place != BLANK) | records.visits.died[visit])
    commonest = pd.Series(place[known & (place != BLANK)]).value_counts().index
    return {name: np.where(known, place == one, np.nan) for name, one in zip(DESTINATIONS, commonest, strict=False)}


def _known_samples(task: Task, cohort: Cohort) -> Samples | None:
    """Those of another question whose label may be learned from, or None if the data cannot answer it."""
    if task.refusal(cohort.records):
        return None
    try:
        samples = task.samples(cohort.records, Source(name=""), Metadata())
    except FollowUpError:
        return None
    if cohort.settings.test_after:
        return samples.take(day_of(samples.closes) < np.datetime64(cohort.settings.test_after))
    return samples
