"""What a cohort takes over from the model that its run starts from: the tokens, and whom that model has seen."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

from mlrl.cohort.code_levels import Equivalences, at_level
from mlrl.cohort.lineage import FEWEST_STEPS, parents
from mlrl.cohort.samples import Samples
from mlrl.cohort.seen import Seen
from mlrl.cohort.target_spec import TargetSpec
from mlrl.cohort.task import View
from mlrl.cohort.tokenizer import Tokenizer
from mlrl.cohort.visit_tokens import VisitTokens
from mlrl.cohort.vocabulary import UNKNOWN, Vocabulary
from mlrl.sources.icd_catalogue import cms_equivalences
from mlrl.sources.principal import split_principal
from mlrl.sources.records import Records

FITTED = ("tokens", "bins", "normal_scores", "names")  # of a tokenizer


@dataclass(frozen=True)
class Inheritance:
    tokenizer: Tokenizer
    seen: Seen  # empty if the patients are stated to be new
    grows: bool  # false where the model stays as it is, and is only recalibrated
    same_outcome: bool

    def needs_icd_map(self, records: Records) -> bool:
        """Whether a model that knows ICD-9 alone, and learns no more, meets ICD-10."""
        return not self.grows and knows_only_icd9(self.tokenizer.vocabulary) and has_icd10(records)

    def carried_into(self, new: Tokenizer) -> Tokenizer:
        """The earlier tokenizer, under the new question's view. One that grows also reads what the new keys ask for."""
        kept = FITTED if self.grows else Tokenizer.model_fields.keys() - {*View.model_fields, "icd10_mapped"}
        return new.changed(**self.tokenizer.model_dump(include=set(kept)))

    def target_for(self, training: Samples) -> TargetSpec:
        """The same outcome keeps the earlier target where that serves, so that the logits keep their meaning."""
        earlier = self.tokenizer.target
        return earlier if self.same_outcome and training.fit_in(earlier) else training.target_spec()

    def extended(self, fitted: Tokenizer, records: Records) -> Tokenizer:
        """With every ICD-10 category that has a counterpart, since a small training set shows only a few of them."""
        earlier = self.tokenizer.vocabulary
        if fitted.icd10_mapped or "icd9" not in earlier.fields or not has_icd10(records):
            return fitted
        categories = sorted({at_level(f"icd10:{code}", "category") for code in _equivalences().listed})
        known = [token for token in categories if counterparts(token, earlier)]
        return fitted.changed(tokens=list(dict.fromkeys([*fitted.tokens, *known])))


def unlearned_icd10(tokenizer: Tokenizer, tokens: VisitTokens, training: Samples) -> list[str]:
    """Those of a vocabulary with both versions that the samples read so seldom that their equivalents say more."""
    vocabulary, steps = tokenizer.vocabulary, tokens.steps
    if not {"icd9", "icd10"} <= vocabulary.fields:
        return []
    counts = tokens.counts(steps.read_at_all(*steps.read_by(training, tokenizer.reach)))
    mentions: Counter[str] = Counter()
    for name, count in zip(tokens.names.to_pylist(), counts.tolist(), strict=True):
        mentions.update(dict.fromkeys([name, *parents(name)], count))
    return [token for token in vocabulary.tokens if _is_icd10(token) and mentions[token] < FEWEST_STEPS]


def counterparts(token: str, earlier: Vocabulary) -> list[int]:
    """The entries as which an earlier model reads a token: its own, or for an ICD-10 code its ICD-9 equivalents'."""
    own, found = earlier.entry(token), set()
    if _is_icd10(token) and "icd9" in earlier.fields and not earlier.has_learned(own):
        role, code = split_principal(token)
        for equivalent in _equivalences().of(code, cut_codes_too=True):
            nearest_first = [equivalent, *parents(equivalent), at_level(equivalent, "first3")]
            found.add(next(filter(None, (earlier.entry(role + name) for name in nearest_first)), UNKNOWN))
    return sorted(found - {UNKNOWN} or {own} - {UNKNOWN})


def _is_icd10(token: str) -> bool:
    return split_principal(token)[1].startswith("icd10:")


@cache
def _equivalences() -> Equivalences:
    return Equivalences(cms_equivalences())


def knows_only_icd9(vocabulary: Vocabulary) -> bool:
    icd10 = (entry for entry, token in enumerate(vocabulary.tokens) if _is_icd10(token))
    return "icd9" in vocabulary.fields and not any(map(vocabulary.has_learned, icd10))


def has_icd10(records: Records) -> bool:
    return bool(records.events.code.matches("^icd10:").any())
