"""Numbers as models read them: a value's rank among the training values, put on the standard normal scale.

Its order is kept, its unit no longer matters, and no value lies further out than about 3.5, however wild it is.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from mlrl.arrays import Array, rows_by_key
from mlrl.cohort.courses import COUNT, HIGHEST, LAST, LOWEST, Courses
from mlrl.config import SMALLEST_GROUP

Knots = tuple[list[float], list[float]]  # some training values in rising order, and their scores
NormalScores = dict[str, Knots]  # by test or field
RANKS = ndtr(np.linspace(-3.5, 3.5, 29))
MOST_COURSES = 20_000  # of one test; more would hardly move its knots


def fit_knots(values: Array) -> Knots:
    """Equal values share the middle of their ranks."""
    ordered = np.sort(values)
    knots = np.unique(ordered[(RANKS * len(ordered)).astype(np.int64)])
    rank = (np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")) / 2
    return knots.tolist(), ndtri(rank / len(ordered)).round(6).tolist()


def fit_field(values: Array) -> Knots:
    """With its few most extreme values drawn in, as a saved model would otherwise state the oldest patient's age."""
    ordered, hidden = np.sort(values), min(SMALLEST_GROUP - 1, (len(values) - 1) // 2)
    return fit_knots(ordered.clip(ordered[hidden], ordered[-1 - hidden]))


def fit_tests(courses: Courses, training_steps: Array, counts: Array) -> NormalScores:
    """For each test with numbers. `counts` has each test's number of training steps, or 0 to pass over it."""
    if not len(courses):
        return {}
    chance = np.where(counts > 0, MOST_COURSES / np.maximum(counts, 1), 0)
    rng, parts = np.random.default_rng(0), courses.in_parts(training_steps)
    drawn: list[Array] = []
    for part, _ in parts:
        is_drawn = rng.random(len(part)) < chance[courses.test[part]]
        drawn.append(part[is_drawn])
    rows = np.concatenate(drawn)
    rows = rows[~np.isnan(courses.values[rows, LAST])]
    return {
        courses.tokens[test]: fit_knots(courses.values[rows[own]][:, [LOWEST, LAST, HIGHEST]].ravel())
        for test, own in rows_by_key(courses.test[rows]).items()
    }


def as_scores(values: Array, quantity: Array, knots: list[Knots]) -> Array:
    """[rows, COURSE] as normal scores, and the count as log(1 + count). A row whose `quantity` is negative is zeros."""
    scores = np.zeros_like(values)
    known = np.flatnonzero((quantity >= 0) & ~np.isnan(values[:, LAST]))
    for number, own in rows_by_key(quantity[known]).items():
        rows = known[own]
        scores[rows, :COUNT] = np.interp(values[rows, :COUNT], *knots[number])
    scores[known, COUNT] = np.log1p(values[known, COUNT])
    return scores
