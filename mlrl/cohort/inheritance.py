"""What a cohort takes over from the model that its run starts from: the tokens, and whom that model has seen."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from mlrl.arrays import Array
from mlrl.cohort.code_levels import Equivalences, at_level
from mlrl.cohort.lineage import parents
from mlrl.cohort.task import View
from mlrl.cohort.tokenizer import Tokenizer
from mlrl.cohort.vocabulary import UNKNOWN, Vocabulary
from mlrl.sources.column import BLANK, Column, loose_ids
from mlrl.sources.icd_catalogue import cms_equivalences
from mlrl.sources.principal import split_principal
from mlrl.sources.records import Records

UNSEEN, VALIDATED, TRAINED = range(3)  # how much a model has learned from a patient
FITTED = ("tokens", "bins", "normal_scores", "names")  # of a tokenizer


@dataclass(frozen=True)
class Seen:
    """The ids of the patients whom a model, or any that it started from, has learned from."""

    trained: frozenset[str] = frozenset()
    validated: frozenset[str] = frozenset()  # who only chose its epoch, calibration and threshold

    def __or__(self, other: Seen) -> Seen:
        trained = self.trained | other.trained
        return Seen(trained, (self.validated | other.validated) - trained)

    def exposure(self, records: Records) -> Array:
        """For each patient: UNSEEN, VALIDATED or TRAINED. Ids that have lost their zeros still match."""
        if not (self.trained or self.validated):
            return np.full(len(records.patients), UNSEEN)
        patients = Column.of(loose_ids(records.patients.id))
        is_among = [
            patients.positions_in(loose_ids(pa.array(ids, pa.string()))) != BLANK
            for ids in (self.trained, self.validated)
        ]
        return np.select(is_among, [TRAINED, VALIDATED], UNSEEN)


@dataclass(frozen=True)
class Inheritance:
    tokenizer: Tokenizer
    seen: Seen  # empty if the patients are stated to be new
    grows: bool  # false where the model stays as it is, and is only recalibrated
    same_outcome: bool

    def needs_icd_map(self, records: Records) -> bool:
        """Whether a model that knows ICD-9 alone, and learns no more, meets ICD-10."""
        return not self.grows and _knows_only_icd9(self.tokenizer.vocabulary) and _has_icd10(records)

    def carried_into(self, new: Tokenizer) -> Tokenizer:
        """The earlier tokenizer, under the new question's view. One that grows also reads what the new keys ask for."""
        kept = FITTED if self.grows else Tokenizer.model_fields.keys() - {*View.model_fields, "icd10_mapped"}
        return new.changed(**self.tokenizer.model_dump(include=set(kept)))

    def extended(self, fitted: Tokenizer, records: Records) -> Tokenizer:
        """With every ICD-10 category that has a counterpart, since a small training set shows only a few of them.

        The same outcome keeps its intervals, so that the earlier model's logits keep their meaning.
        """
        earlier = self.tokenizer.vocabulary
        if (
            self.same_outcome
            and earlier.target.horizons
            and len(fitted.target.baseline) <= len(earlier.target.baseline)
        ):
            fitted = fitted.changed(target=earlier.target)
        if fitted.icd10_mapped or "icd9" not in earlier.fields or not _has_icd10(records):
            return fitted
        categories = sorted({at_level(f"icd10:{code}", "category") for code in _equivalences().listed})
        known = [token for token in categories if counterparts(token, earlier)]
        return fitted.changed(tokens=list(dict.fromkeys([*fitted.tokens, *known])))


def counterparts(token: str, earlier: Vocabulary) -> list[int]:
    """The entries as which an earlier model reads a token: its own, or for an ICD-10 code its ICD-9 equivalents'."""
    if (entry := earlier.entry(token)) != UNKNOWN:
        return [entry]
    role, code = split_principal(token)
    if not (code.startswith("icd10:") and "icd9" in earlier.fields):
        return []
    found = set()
    for equivalent in _equivalences().of(code, cut_codes_too=True):
        nearest_first = [equivalent, *parents(equivalent), at_level(equivalent, "first3")]
        found.add(next(filter(None, (earlier.entry(role + name) for name in nearest_first)), UNKNOWN))
    return sorted(found - {UNKNOWN})


@cache
def _equivalences() -> Equivalences:
    return Equivalences(cms_equivalences())


def _knows_only_icd9(vocabulary: Vocabulary) -> bool:
    return "icd9" in vocabulary.fields and "icd10" not in vocabulary.fields


def _has_icd10(records: Records) -> bool:
    return bool(records.events.code.matches("^icd10:").any())
