"""Digests that tell whether two runs had the same samples, inputs and split."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import digest
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.samples import identify
from mlrl.cohort.splits import TEST
from mlrl.cohort.vocabulary import VisitTokens
from mlrl.results import Fingerprints
from mlrl.sources.records import Events


def fingerprints(cohort: Cohort) -> Fingerprints:
    ids = identify(cohort.records, cohort.samples.last)
    return {
        "fingerprint": digest(*(_text_digest(pa.array(ids[name])) for name in ids), cohort.samples.label),
        "inputs_fingerprint": _inputs_digest(cohort),
        "split_fingerprint": digest(cohort.split[cohort.samples.patient]),
        "tested_fingerprint": digest(cohort.rows(TEST)),
    }


def same_fingerprints(saved: Mapping[str, Any], current: Mapping[str, Any]) -> bool:
    """A fingerprint only ever grows at its end, so that one from an earlier format can still be checked."""
    return all(saved.get(key) and current[key].startswith(saved[key]) for key in Fingerprints.__annotations__)


def _inputs_digest(cohort: Cohort) -> str:
    records, visits, events = cohort.records, cohort.records.visits, cohort.tokens.events
    tokens = VisitTokens.of(events, {}, len(visits)) if cohort.vocabulary.bins else cohort.tokens  # bins differ by fold
    numbers = events.take(~np.isnan(events.value))
    of_visits = digest(
        _text_digest(tokens.names),
        tokens.ids,
        tokens.offsets,
        np.bincount(numbers.visit, numbers.value, len(visits)).astype(np.float32),
        _text_digest(records.patients.sex.text().fill_null("")),
        *(visits.admitted, visits.discharged, visits.died, visits.inpatient, visits.planned, visits.readmitted),
        visits.age,
    )
    days = cohort.samples.days_since_visit(records)
    return of_visits + _digest_by_field(numbers) + (digest(days)[:8] if days.any() else "")


def _digest_by_field(numbers: Events) -> str:
    """Of which field holds which number in which visit, whatever the order of the rows. Empty with no numbers."""
    if not len(numbers):
        return ""
    fields = pd.util.hash_array(numbers.code.values.to_numpy(zero_copy_only=False))[numbers.code.rows]
    cells = pd.DataFrame({"visit": numbers.visit.astype(np.int64), "field": fields, "number": numbers.value})
    return digest(np.sort(pd.util.hash_pandas_object(cells, index=False).to_numpy()))[:8]


def _text_digest(text: pa.Array) -> str:
    return digest("\0".join(text.to_pylist()))
