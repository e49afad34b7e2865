"""Further outcomes at every training visit, for models that learn from more than the task's own label."""

from contextlib import suppress

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.follow_up import DeathsNotRecordedError
from mlrl.cohort.forecasts import next_among
from mlrl.cohort.samples import RULES, unknown_endings
from mlrl.cohort.tasks import Task, refusal
from mlrl.sources.column import BLANK
from mlrl.sources.records import Facts
from mlrl.sources.times import day_of

FORECASTS = {"next_visit_mortality": None, "readmission": 30, "mortality": 90}
OUTCOMES = ("died_in_visit", "returns", *FORECASTS)


def visit_outcomes(cohort: Cohort) -> Array:
    """[visits, OUTCOMES]. NaN outside the training visits, and where the data cannot tell."""
    records, visits = cohort.records, cohort.records.visits
    outcomes = np.full((len(visits), len(OUTCOMES)), np.nan, np.float32)
    if records.tells_how_stays_end:
        known = visits.inpatient & ~unknown_endings(records)
        outcomes[known, 0] = visits.died[known]
    outcomes[~visits.died, 1] = (next_among(visits, visits.inpatient & cohort.training_visits) != BLANK)[~visits.died]
    for name, days in FORECASTS.items():
        task = Task.parse({"name": name, "days": days, "min_age": cohort.task.min_age})
        if refusal(records, task):
            continue
        with suppress(DeathsNotRecordedError):
            samples = RULES[name](records, task, Facts())
            if cohort.settings.test_after:
                samples = samples.take(day_of(samples.closes) < np.datetime64(cohort.settings.test_after))
            outcomes[samples.last, OUTCOMES.index(name)] = samples.label
    outcomes[~cohort.training_visits] = np.nan
    return outcomes
