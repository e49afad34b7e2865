"""The tokenizer: which events a model reads, and as which tokens. It is fitted on training patients and saved."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field

from mlrl.arrays import Array, distinct_by_row
from mlrl.cohort.code_levels import at_level, mapped_to_icd9
from mlrl.cohort.vocabulary import UNKNOWN_TOKEN, Bins, VisitTokens, Vocabulary, fit_bins
from mlrl.errors import MlrlError, Settings
from mlrl.sources.codes import field_in_unit
from mlrl.sources.column import Column
from mlrl.sources.records import DESTINATION, Events, Metadata, Records
from mlrl.sources.settings import CodeLevel, Feature, IcdMap
from mlrl.sources.times import known_at

MAX_TOKENS_PER_VISIT = 2_000


class Tokenizer(Settings):
    """The first fields are chosen, and `fit` gives the rest."""

    features: list[Feature]
    code_level: CodeLevel
    icd10_mapped: bool
    reads_destination: bool  # where a patient went after a stay, which gives away the outcome of all but forecasts
    max_visits: int
    maps_cut_codes: bool = True
    # Fitted:
    tokens: list[str] = Field(default_factory=lambda: [UNKNOWN_TOKEN])
    bins: Bins = Field(default_factory=dict)
    names: dict[str, str] = Field(default_factory=dict)
    # The least and the most days from a training sample's last visit to its time. No model is asked beyond them.
    days_since_visit: tuple[float, float] = (0.0, 0.0)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokens, self.bins)

    def select(self, records: Records, icd_map: IcdMap, tally: Metadata) -> Events:
        """The events that a model reads, coded as it reads them: those of `features` known by their visit's end."""
        events = records.events
        wanted = events.feature.among(self.features)
        if "encounter" in self.features and not self.reads_destination:
            wanted &= ~events.code.matches(f"^{DESTINATION}:")
        late = wanted & (events.time > known_at(records.visits.discharged)[events.visit])
        for feature in self.features if late.any() else []:
            tally.exclude(f"{feature} rows dated after their visit's discharge", late & events.feature.among([feature]))
        events = _only(events, wanted & ~late)

        if icd_map:
            events = mapped_to_icd9(events, icd_map, self.maps_cut_codes, tally)
        events = _with_units_apart(replace(events, code=events.code.map(lambda code: at_level(code, self.code_level))))
        unfinished = records.open_stays[events.visit]
        tally.exclude("tokens of a stay with no discharge", len(_distinct(events, unfinished, records)[0]))
        events = _only(events, ~unfinished)
        _check_visit_sizes(events, records)
        return events

    def fit(
        self, events: Events, training_visits: Array, days_since_visit: Array, limit: int, names: dict[str, str]
    ) -> tuple[Self, VisitTokens]:
        """The fitted tokenizer, and every visit's tokens under it.

        events: as `select` gives them.
        training_visits: a mask of the visits that the bins and the vocabulary may learn from.
        days_since_visit: of each training sample.
        limit: how many of the commonest tokens are kept.
        names: the source's, by code.
        """
        bins = fit_bins(events, training_visits)
        visit_tokens = VisitTokens.of(events, bins, len(training_visits))
        tokens = Vocabulary.fit(visit_tokens, bins, training_visits, limit).tokens
        days = days_since_visit if len(days_since_visit) else np.zeros(1)
        fitted = {
            "tokens": tokens,
            "bins": bins,
            "names": {token: names[token] for token in tokens if token in names},
            "days_since_visit": (float(days.min()), float(days.max())),
        }
        return self.model_validate(self.model_dump() | fitted), visit_tokens

    def tokenize(self, records: Records, icd_map: IcdMap, tally: Metadata) -> VisitTokens:
        """Every visit's tokens, under the bins of training."""
        return VisitTokens.of(self.select(records, icd_map, tally), self.bins, len(records.visits))


def _only(events: Events, keep: Array) -> Events:
    return events if keep.all() else events.take(keep)


def _with_units_apart(events: Events) -> Events:
    """One field in two units becomes two fields."""
    if not len(events.unit.values):
        return events
    codes, units = events.code.values.to_pylist(), [None, *events.unit.values.to_pylist()]
    pairs, rows = np.unique(events.code.rows.astype(np.int64) * len(units) + events.unit.rows + 1, return_inverse=True)
    fields = [field_in_unit(codes[pair // len(units)], units[pair % len(units)]) for pair in pairs]
    return replace(events, code=Column.of(fields, rows))


def _distinct(events: Events, chosen: Array, records: Records) -> tuple[Array, Array]:
    """Each visit's distinct codes among the events in the mask `chosen`, flat, and the visits' offsets."""
    return distinct_by_row(events.visit[chosen], events.code.rows[chosen], len(records.visits))


def _check_visit_sizes(events: Events, records: Records) -> None:
    crowded = np.bincount(events.visit, minlength=len(records.visits)) > MAX_TOKENS_PER_VISIT
    sizes = np.diff(_distinct(events, crowded[events.visit], records)[1])
    if sizes.max() > MAX_TOKENS_PER_VISIT:
        raise MlrlError(
            f"Visit {records.visits.id[sizes.argmax()].as_py()!r} holds {sizes.max():,} distinct tokens; the limit is "
            f"{MAX_TOKENS_PER_VISIT:,}. Check the visit ids, or ask for less in data.features or data.code_level."
        )
