"""Judging a ranking of the next visit's diagnoses by its recall, beside two rankings that need no model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
lazy import torch

from mlrl.arrays import Array, offsets_of, ranges, run_starts, time_keys
from mlrl.cohort.next_diagnoses import DiagnosisSamples, joined
from mlrl.cohort.samples import identify
from mlrl.cohort.splits import SPLIT_NAMES
from mlrl.cohort.stays import visit_offsets
from mlrl.cohort.target_spec import TOPS
from mlrl.evaluation import clustered
from mlrl.evaluation.intervals import Estimate
from mlrl.results import Assessment, Metrics
from mlrl.sources.records import Records

RECALLS = {f"recall_at_{top}": f"Recall at {top}" for top in TOPS} | {
    f"new_recall_at_{top}": f"Recall of new at {top}" for top in TOPS
}
BASELINES = {"commonest": "the commonest codes", "own_past": "the patient's own past"}
FADING = 0.8  # in the patient's own past, a mention counts this much less for each visit since
MOST_VISITS_BACK = 100
NEVER = -np.inf  # the score of a category that a ranking does not name


@dataclass(frozen=True)
class Past:
    """The diagnoses of a cohort's visits. Its columns are the model's categories, and then all others."""

    names: list[str]
    held: sparse.csr_matrix  # [visits, names]
    first_visits: sparse.csr_matrix  # [patients, names] one more than the row of the first visit with each
    earliest: Array  # each patient's first row of Visits
    first_outside: sparse.csr_matrix  # [patients, names] the first time with each outside a visit, in `_seconds`

    @classmethod
    def of(cls, records: Records, samples: DiagnosisSamples, categories: list[str]) -> Self:
        names = list(dict.fromkeys([*categories, *samples.categories.names]))
        held, owner = samples.categories.among(names), records.visits.patient
        cells = held.tocsc().tocoo()  # category after category, each with its visits in order
        first = run_starts(cells.col) | run_starts(owner[cells.row])
        entries = cells.row[first] + 1, (owner[cells.row[first]], cells.col[first])
        first_visits = sparse.csr_matrix(entries, (len(records.patients), len(names)))
        outside = samples.categories.outside
        column = pd.Index(names).get_indexer(samples.categories.names)[outside["category"]]
        entries = _seconds(outside["time"].to_numpy()), (outside["patient"], column)
        first_outside = sparse.csr_matrix(entries, first_visits.shape)
        return cls(names, held, first_visits, visit_offsets(records)[:-1], first_outside)

    def had(self, patient: Array, last: Array) -> Array:
        """[samples, names] whether any visit up to `last` has each."""
        first = self.first_visits[patient].toarray()
        return (first > 0) & (first <= last[:, None] + 1)

    def noted(self, patient: Array, time: Array) -> Array:
        """[samples, names] whether each had been recorded outside a visit by then, as on a list of problems."""
        first = self.first_outside[patient].toarray()
        return (first > 0) & (first <= _seconds(time)[:, None])

    def mentions(self, patient: Array, last: Array) -> Array:
        """[samples, names] how often the visits up to `last` have each, under FADING."""
        lengths = np.minimum(last + 1 - self.earliest[patient], MOST_VISITS_BACK)
        visits = ranges(last + 1 - lengths, lengths)
        weights = FADING ** (last.repeat(lengths) - visits)
        read = sparse.csr_matrix((weights, visits, offsets_of(lengths)), (len(last), self.held.shape[0]))
        return (read @ self.held).toarray()


def _seconds(times: Array) -> Array:
    """Positive numbers in the order of the times."""
    return time_keys(np.zeros(len(times)), times)


def column_of(baseline: str | None, metric: str) -> str:
    """In predictions.parquet. With no baseline, it is the model's."""
    return f"{baseline}_{metric}" if baseline else metric


def rankings_table(
    records: Records,
    samples: DiagnosisSamples,
    categories: list[str],
    logits: Iterable[Array],
    commonest: list[str],
    split: int,
) -> pd.DataFrame:
    """The rows of predictions.parquet, from the model's `logits` [some samples, categories], part after part.

    `commonest` are those of the training samples, in order. Each recall is a share of all of the visit's categories, so
    one that is too rare for the model counts as missed.
    """
    past, parts, best, done = Past.of(records, samples, categories), [], [], 0
    place = pd.Index(commonest).get_indexer(past.names)
    by_frequency = np.where(place >= 0, -1 - place, NEVER).astype(np.float32)
    for part in logits:
        own, done = samples.take(np.arange(done, done + len(part))), done + len(part)
        actual, noted = past.held[own.following].toarray() > 0, past.noted(own.patient, own.time)
        had = past.had(own.patient, own.last) | noted
        by_model = np.full(actual.shape, NEVER, np.float32)
        by_model[:, : len(categories)] = part
        by_own_past = np.where(had, past.mentions(own.patient, own.last) + noted, by_frequency)
        commonest_new = _top(np.where(had, NEVER, by_frequency))
        # For each ranking, its first categories and its first new ones.
        tops = {
            None: (_top(by_model), _top(np.where(had, NEVER, by_model))),
            "commonest": (_top(by_frequency[None]), commonest_new),
            "own_past": (_top(by_own_past), commonest_new),
        }
        recalls: dict[str, Array] = {}
        for baseline, (of_all, of_new) in tops.items():
            recalls |= _recalls(column_of(baseline, "recall"), of_all, actual)
            recalls |= _recalls(column_of(baseline, "new_recall"), of_new, actual & ~had)
        parts.append(pd.DataFrame(recalls))
        best.append(tops[None][0][:, : len(categories)])
    ranked = np.concatenate(best)
    predicted = joined(past.names, ranked.ravel(), np.arange(len(ranked) + 1) * ranked.shape[1])
    table = identify(records, samples.visit, split=SPLIT_NAMES[split], time=samples.time, **samples.target_columns())
    return pd.concat([table.assign(predicted=predicted), pd.concat(parts, ignore_index=True)], axis="columns")


def _top(scores: Array) -> Array:
    """[samples, up to 30] the columns with the highest scores, best first. Past those that are named, it has -1."""
    values, columns = torch.from_numpy(scores).topk(min(TOPS[-1], scores.shape[1]))
    return np.where(values.numpy() == NEVER, -1, columns.numpy())


def _recalls(name: str, top: Array, wanted: Array) -> dict[str, Array]:
    """The share of each row of the mask `wanted` that the first so many of `top` name. NaN for an empty row."""
    found = (np.take_along_axis(wanted, top, 1) & (top >= 0)).cumsum(1)
    total = np.where(wanted.any(1), wanted.sum(1), np.nan)
    return {f"{name}_at_{count}": found[:, :count][:, -1] / total for count in TOPS}


def mean_recall(recall: pd.Series, patient_id: pd.Series) -> Estimate | None:
    """Over the samples that have one, with its interval. None if there is no such sample."""
    known = recall.notna().to_numpy()
    return clustered.mean(recall.to_numpy()[known], pd.factorize(patient_id)[0][known]) if known.any() else None


def summary(predictions: pd.DataFrame) -> Metrics:
    """The mean recalls of a `rankings_table`, with those of the BASELINES under `baselines`."""
    return _by_ranking(predictions, lambda estimate: estimate.value)


def assess(predictions: pd.DataFrame, smoke_test: bool) -> Assessment:
    """The test part of result.json."""
    intervals = _by_ranking(predictions, lambda estimate: [max(estimate.low, 0), min(estimate.high, 1)])
    return {"test": summary(predictions), "test_ci": None if smoke_test else intervals}


def _by_ranking(predictions: pd.DataFrame, figure: Callable[[Estimate], object]) -> Metrics:
    patient = pd.Series(pd.factorize(predictions["patient_id"])[0])

    def figures(baseline: str | None) -> Metrics:
        estimates = {name: mean_recall(predictions[column_of(baseline, name)], patient) for name in RECALLS}
        return {name: figure(estimate) for name, estimate in estimates.items() if estimate}

    return figures(None) | {"baselines": {name: figures(name) for name in BASELINES}}
