"""Further outcomes at every training visit, for models that learn from more than the task's own label."""

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.tasks import RULES, Task, next_among, refusal
from mlrl.sources.column import BLANK
from mlrl.sources.dates import day_of
from mlrl.sources.records import Facts

FORECASTS = {"next_visit_mortality": None, "readmission": 30, "mortality": 90}
OUTCOMES = ("died_in_visit", "returns", *FORECASTS)


def visit_outcomes(cohort: Cohort) -> Array:
    """[visits, OUTCOMES]. NaN outside the training visits, and where the data cannot tell."""
    records, visits = cohort.records, cohort.records.visits
    outcomes = np.full((len(visits), len(OUTCOMES)), np.nan, np.float32)
    if records.facts.has_fatal_visits:
        outcomes[visits.inpatient, 0] = visits.died[visits.inpatient]
    outcomes[~visits.died, 1] = (next_among(visits, visits.inpatient & cohort.training_visits) != BLANK)[~visits.died]
    for name, days in FORECASTS.items():
        task = Task.parse({"name": name, "days": days, "min_age": cohort.task.min_age})
        if not refusal(records.facts, task):
            samples = RULES[name](records, task, Facts())
            if cohort.settings.test_after:
                samples = samples.take(day_of(samples.closes) < np.datetime64(cohort.settings.test_after))
            outcomes[samples.last, OUTCOMES.index(name)] = samples.label
    outcomes[~cohort.training_visits] = np.nan
    return outcomes
