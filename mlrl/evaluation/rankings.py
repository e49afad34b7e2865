"""Judging a ranking of the next visit's diagnoses by its recall, beside two rankings that need no model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from mlrl.arrays import Array, offsets_of, ranges, run_starts
from mlrl.cohort.next_diagnoses import DiagnosisSamples, joined
from mlrl.cohort.samples import identify
from mlrl.cohort.splits import SPLIT_NAMES
from mlrl.evaluation import clustered
from mlrl.evaluation.intervals import Estimate
from mlrl.results import Assessment, Metrics
from mlrl.sources.records import Records

TOPS = (10, 20, 30)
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

    @classmethod
    def of(cls, records: Records, samples: DiagnosisSamples, categories: list[str]) -> Self:
        names = list(dict.fromkeys([*categories, *samples.categories.names]))
        held, owner = samples.categories.among(names), records.visits.patient
        cells = held.tocsc().tocoo()  # category after category, each with its visits in order
        first = run_starts(cells.col) | run_starts(owner[cells.row])
        entries = cells.row[first] + 1, (owner[cells.row[first]], cells.col[first])
        first_visits = sparse.csr_matrix(entries, (len(records.patients), len(names)))
        return cls(names, held, first_visits, np.searchsorted(owner, np.arange(len(records.patients))))

    def had(self, patient: Array, last: Array) -> Array:
        """[samples, names] whether any visit up to `last` has each."""
        first = self.first_visits[patient].toarray()
        return (first > 0) & (first <= last[:, None] + 1)

    def mentions(self, patient: Array, last: Array) -> Array:
        """[samples, names] how often the visits up to `last` have each, under FADING."""
        lengths = np.minimum(last + 1 - self.earliest[patient], MOST_VISITS_BACK)
        visits = ranges(last + 1 - lengths, lengths)
        weights = FADING ** (last.repeat(lengths) - visits)
        read = sparse.csr_matrix((weights, visits, offsets_of(lengths)), (len(last), self.held.shape[0]))
        return (read @ self.held).toarray()


def rankings_table(
    records: Records, samples: DiagnosisSamples, categories: list[str], logits: Iterable[Array], split: int
) -> pd.DataFrame:
    """The rows of predictions.parquet, from the model's `logits` [some samples, categories], part after part.

    Each recall is a share of all of the visit's categories, so one that is too rare for the model counts as missed.
    """
    past, parts, best, done = Past.of(records, samples, categories), [], [], 0
    for part in logits:
        own = samples.take(np.arange(done, done + len(part)))
        actual, had = past.held[own.following].toarray() > 0, past.had(own.patient, own.last)
        by_model = np.full(actual.shape, NEVER, np.float32)
        by_model[:, : len(categories)] = part
        commonest = np.full(actual.shape[1], NEVER)
        commonest[: len(categories)] = -np.arange(1, len(categories) + 1)
        own_past = np.where(had, past.mentions(own.patient, own.last), commonest)
        new = {"": _top(np.where(had, NEVER, by_model)), "commonest_": _top(np.where(had, NEVER, commonest))}
        new["own_past_"] = new["commonest_"]  # which has nothing else to say of new codes
        overall = {"": _top(by_model), "commonest_": _top(commonest[None]), "own_past_": _top(own_past)}
        recalls: dict[str, Array] = {}
        for prefix in overall:
            recalls |= _recalls(f"{prefix}recall", overall[prefix], actual)
            recalls |= _recalls(f"{prefix}new_recall", new[prefix], actual & ~had)
        parts.append(pd.DataFrame(recalls))
        best.append(overall[""][:, : len(categories)])
        done += len(part)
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
    return _with_baselines({prefix: {name: one.value for name, one in own} for prefix, own in _estimates(predictions)})


def assess(predictions: pd.DataFrame, smoke_test: bool) -> Assessment:
    """The test part of result.json."""
    intervals = {
        prefix: {name: [max(one.low, 0), min(one.high, 1)] for name, one in own}
        for prefix, own in _estimates(predictions)
    }
    return {"test": summary(predictions), "test_ci": None if smoke_test else _with_baselines(intervals)}


def _estimates(predictions: pd.DataFrame) -> Iterator[tuple[str, list[tuple[str, Estimate]]]]:
    patient = pd.Series(pd.factorize(predictions["patient_id"])[0])
    for baseline in ("", *BASELINES):
        found = ((name, mean_recall(predictions[f"{baseline}_{name}".lstrip("_")], patient)) for name in RECALLS)
        yield baseline, [(name, estimate) for name, estimate in found if estimate]


def _with_baselines(by_ranking: dict[str, Metrics]) -> Metrics:
    return by_ranking[""] | {"baselines": {name: by_ranking[name] for name in BASELINES}}
