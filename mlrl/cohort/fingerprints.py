"""Digests that tell whether two runs had the same samples, inputs and split."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array, digest
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.samples import identify
from mlrl.cohort.splits import TEST
from mlrl.cohort.visit_tokens import Selection, VisitTokens
from mlrl.config import RESULT_FORMAT
from mlrl.results import Fingerprints


def fingerprints(cohort: Cohort) -> Fingerprints:
    ids, days = identify(cohort.records, cohort.samples.visit), cohort.samples.days_since_visit(cohort.records)
    of_samples = digest(*(_text_digest(pa.array(ids[name])) for name in ids), cohort.samples.label)
    is_timed = days.any() or cohort.tokenizer.reads_ongoing_stay
    return {
        "fingerprint": of_samples + (digest(days)[:8] if is_timed else "") + cohort.samples.target_digest(),
        "inputs_fingerprint": _inputs_digest(cohort),
        "split_fingerprint": digest(cohort.split[cohort.samples.patient]),
        "tested_fingerprint": digest(cohort.rows(TEST)),
    }


def same_fingerprints(saved: Mapping[str, Any], saved_format: int, current: Mapping[str, Any]) -> bool:
    """A fingerprint only ever grows at its end, so that one from an earlier format can still be checked."""
    pairs = [(saved.get(key), current[key]) for key in Fingerprints.__annotations__]
    if saved_format == RESULT_FORMAT:
        return all(theirs == ours for theirs, ours in pairs)
    return all(theirs and ours.startswith(theirs) for theirs, ours in pairs)


def _inputs_digest(cohort: Cohort) -> str:
    records, visits, selection = cohort.records, cohort.records.visits, cohort.tokens.selection
    tokens = VisitTokens.of(selection, {}) if cohort.vocabulary.bins else cohort.tokens  # bins differ by fold
    numeric = np.flatnonzero(~np.isnan(selection.value))
    of_visits = digest(
        _text_digest(tokens.names),
        tokens.ids,
        tokens.offsets,
        np.bincount(selection.step[numeric], selection.value[numeric], len(selection.steps)).astype(np.float32),
        _text_digest(records.patients.sex.text().fill_null("")),
        *(visits.admitted, visits.discharged, visits.died, visits.inpatient, visits.planned, visits.readmitted),
        visits.age,
    )
    results, days = selection.courses.values, selection.steps.day_keys
    of_results = digest(results.ravel(), days)[:8] if len(results) or len(days) else ""
    of_reach = digest(str(cohort.tokenizer.lookback_days))[:8] if cohort.tokenizer.lookback_days else ""
    return of_visits + _digest_by_field(selection, numeric) + of_results + of_reach


def _digest_by_field(selection: Selection, numeric: Array) -> str:
    """Of which field holds which number in which visit, whatever the order of the rows. Empty with no numbers."""
    if not len(numeric):
        return ""
    fields = pd.util.hash_array(selection.code.values.to_numpy(zero_copy_only=False))[selection.code.rows[numeric]]
    step = selection.step[numeric].astype(np.int64)
    cells = pd.DataFrame({"visit": step, "field": fields, "number": selection.value[numeric]})
    return digest(np.sort(pd.util.hash_pandas_object(cells, index=False).to_numpy()))[:8]


def _text_digest(text: pa.Array) -> str:
    return digest("\0".join(text.to_pylist()))
