"""Further outcomes at every training visit, for models that learn from more than the task's own label."""

from contextlib import suppress

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.follow_up import FollowUpError
from mlrl.cohort.forecast import Forecast
from mlrl.cohort.stays import next_among, unknown_endings
from mlrl.cohort.tasks import Mortality, NextVisitMortality, Readmission
from mlrl.sources.column import BLANK
from mlrl.sources.records import Metadata
from mlrl.sources.source import Source
from mlrl.sources.times import day_of

OUTCOMES = ("died_in_visit", "returns", "next_visit_mortality", "readmission", "mortality")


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
        if task.refusal(records):
            continue
        with suppress(FollowUpError):
            samples = task.samples(records, Source(name=""), Metadata())
            if cohort.settings.test_after:
                samples = samples.take(day_of(samples.closes) < np.datetime64(cohort.settings.test_after))
            outcomes[samples.last, OUTCOMES.index(name)] = samples.label
    outcomes[~cohort.training_visits] = np.nan
    return outcomes
