"""The tokenizer: which events a model reads, and as which tokens. It is fitted on training patients and saved."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from pydantic import Field

from mlrl.arrays import Array, distinct_by_row, run_starts, with_spare
from mlrl.cohort.code_levels import at_level, mapped_to_icd9
from mlrl.cohort.courses import Chunk, Courses
from mlrl.cohort.lineage import with_categories
from mlrl.cohort.normal_scores import NormalScores, fit_field, fit_tests
from mlrl.cohort.samples import Anchors
from mlrl.cohort.score_items import SCORE_INPUTS, ScoreName
from mlrl.cohort.snapshots import Snapshots
from mlrl.cohort.steps import Reach, Steps
from mlrl.cohort.target_spec import TargetSpec
from mlrl.cohort.task import View
from mlrl.cohort.visit_tokens import Selection, VisitTokens
from mlrl.cohort.vocabulary import UNKNOWN_TOKEN, Bins, Vocabulary, fit_bins
from mlrl.config import SMALLEST_GROUP
from mlrl.errors import MlrlError
from mlrl.sources.codes import field_in_unit
from mlrl.sources.column import BLANK, Column
from mlrl.sources.measurements import Results, names_of
from mlrl.sources.principal import PRINCIPAL, as_principal
from mlrl.sources.records import DESTINATION, LENGTH_FIELDS, Metadata, Records
from mlrl.sources.rows import Events
from mlrl.sources.settings import CodeLevel, Feature, IcdMap
from mlrl.sources.times import day_of, known_at

MAX_TOKENS_PER_VISIT = 2_000


class Tokenizer(View):
    """The task gives its view and the `data` keys the first fields, and `fit` gives the rest."""

    features: list[Feature]
    code_level: CodeLevel
    icd10_mapped: bool
    max_visits: int
    maps_cut_codes: bool = True
    requires_visit_id: bool = False  # so that it reads no day outside a visit
    detailed: bool = False  # fields are read as exact numbers, and an ICD code that is rare or new as its parent
    reads_principal: bool = False  # as a further token; `fit` turns this off where no training visit has one
    clinical_score: ScoreName | None = None  # whose items are read
    # Fitted:
    tokens: list[str] = Field(default_factory=lambda: [UNKNOWN_TOKEN])
    bins: Bins = Field(default_factory=dict)
    normal_scores: NormalScores = Field(default_factory=dict)
    names: dict[str, str] = Field(default_factory=dict)
    # The least and the most days from a training sample's last step to its time. No model is asked beyond them.
    days_since_visit: tuple[float, float] = (0.0, 0.0)
    target: TargetSpec = Field(default_factory=TargetSpec)
    # ICD-10 tokens that the training samples hardly read, as where the change from ICD-9 comes after most of them.
    unlearned: list[str] = Field(default_factory=list)

    def changed(self, **fields: Any) -> Self:
        """A copy with these fields. Unlike `model_copy`, it does not keep the `vocabulary` of the old ones."""
        return self.model_validate(self.model_dump() | fields)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokens, self.bins, self.normal_scores, self.detailed, self.target, self.unlearned)

    @property
    def reach(self) -> Reach:
        return Reach(self.max_visits, self.lookback_days)

    @property
    def makes_snapshots(self) -> bool:
        """Whether its steps depend on the anchors that are asked about."""
        return self.reads_ongoing_stay or bool(self.lookback_days)

    def select(self, records: Records, icd_map: IcdMap, tally: Metadata, anchors: Anchors | None = None) -> Selection:
        """What a model reads: the events of `features` that were known by their step's end.

        With `makes_snapshots`, only these `anchors` can be asked about.
        """
        events, measurements = self._events(records, icd_map, tally), records.measurements
        results = self._results(records, tally) if "measurements" in self.features else []
        steps = Steps.of(records, *_outside_visits(records, events, results), self.reads_length)
        step = steps.holding(events.visit, events.patient, events.time)
        is_open = steps.from_visits(records.open_stays)
        ended = ~is_open[step]
        selected, code, value = step[ended], events.code[ended], events.value[ended]
        chunks: Iterable[Chunk] = _of_ended_steps(results, records, steps, is_open)
        if not self.reads_ongoing_stay:
            _count_unread(events, results, records, tally)
        most_results = sum(map(len, results))

        if self.makes_snapshots and anchors is not None:
            snapshots = Snapshots.of(records, steps, anchors, self.lookback_days)
            snapshot, so_far = snapshots.events(events, step, with_gap="encounter" in self.features)
            selected, value = np.concatenate([selected, snapshot]), np.concatenate([value, so_far.value])
            code = Column.concatenate([code, so_far.code])
            in_snapshots = list(snapshots.results(results))
            most_results += sum(len(chunk.step) for chunk in in_snapshots)
            steps, chunks = snapshots.steps, chain(chunks, in_snapshots)
        courses = Courses.of(measurements.tokens if results else [], steps, chunks, most_results)
        selection = Selection(steps, selected, code, value, courses)
        _check_step_sizes(selection, records)
        return selection

    def fit(
        self, selection: Selection, training_steps: Array, days_since_visit: Array, limit: int, tally: Metadata
    ) -> tuple[Self, VisitTokens]:
        """The fitted tokenizer, and every step's tokens under it.

        What it has been fitted to before stays as it is, and in its place. The rest follows.

        training_steps: a mask of the steps that anything may be learned from.
        days_since_visit: of each training sample.
        limit: how many of the commonest tokens are kept.
        tally: has the source's names of codes, and gets the counts of what is read as unknown.
        """
        fields = dict(sorted(selection.field_values(training_steps).items()))
        bins = {field: fit_bins(values) for field, values in fields.items()} | self.bins
        visit_tokens = VisitTokens.of(selection, bins)
        counts = visit_tokens.counts(training_steps)
        # Nothing can be learned from a few patients' results, and the saved model would give them away.
        patients = selection.courses.patient_counts(training_steps)
        rare = visit_tokens.test_ids[(patients > 0) & (patients < SMALLEST_GROUP)]
        counts[rare] = 0
        tally.note(
            f"tests and results in words of under {SMALLEST_GROUP} training patients, read as unknown", len(rare)
        )
        names, weights = visit_tokens.names.to_pylist(), counts
        if self.detailed:
            names, weights = with_categories(names, counts)
        by_frequency = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        tally.note("training tokens past data.max_vocabulary, read as unknown", len(by_frequency[limit:]))
        tokens = list(dict.fromkeys([*self.tokens, *(names[row] for row in by_frequency[:limit])]))
        if self.clinical_score:
            tokens = list(dict.fromkeys([*tokens, *SCORE_INPUTS[self.clinical_score].tokens]))
        normal_scores: NormalScores = {}
        # Beside exact results, an age that is known only by its bin would be odd.
        if self.detailed or "measurements" in self.features:
            weights[by_frequency[limit:]] = 0
            normal_scores = {field: fit_field(values) for field, values in fields.items()}
            normal_scores |= fit_tests(selection.courses, training_steps, weights[visit_tokens.test_ids])
        days = days_since_visit if len(days_since_visit) else np.zeros(1)
        fitted = {
            "reads_principal": any(token.startswith(f"{PRINCIPAL}:") for token in tokens) and self.reads_principal,
            "tokens": tokens,
            "bins": bins,
            "normal_scores": self.normal_scores | {**normal_scores, **self.normal_scores},
            "names": names_of(tokens, tally.names) | self.names,
            "days_since_visit": (float(days.min()), float(days.max())),
        }
        return self.changed(**fitted), visit_tokens

    def tokenize(
        self, records: Records, icd_map: IcdMap, tally: Metadata, anchors: Anchors | None = None
    ) -> VisitTokens:
        """Every step's tokens, under the bins of training."""
        return VisitTokens.of(self.select(records, icd_map, tally, anchors), self.bins)

    def _events(self, records: Records, icd_map: IcdMap, tally: Metadata) -> Events:
        events = records.events
        wanted, in_visit = events.feature.among(self.features), events.visit != BLANK
        if "encounter" in self.features and not self.reads_destination:
            wanted &= ~events.code.matches(f"^{DESTINATION}:")
        if not self.reads_length:
            wanted &= ~events.code.among(LENGTH_FIELDS)
        late = wanted & in_visit & (events.time > known_at(records.visits.discharged)[events.visit])
        outside = wanted & ~in_visit & self.requires_visit_id
        for rows, reason in ((late, "dated after their visit's discharge"), (outside, "with no known visit")):
            for feature in self.features if rows.any() else []:
                tally.exclude(f"{feature} rows {reason}", rows & events.feature.among([feature]))
        events = events.only(wanted & ~late & ~outside)

        if self.clinical_score:
            events = SCORE_INPUTS[self.clinical_score].events(events, records, tally)
        if icd_map and self.clinical_score != "age_sex":
            events = mapped_to_icd9(events, icd_map, self.maps_cut_codes, tally)
        code = events.code.map(lambda code: at_level(code, self.code_level))
        if len(events.unit.values):  # one field in two units becomes two fields
            code = code.combine(events.unit, field_in_unit)
        events = replace(events, code=code)
        if not (self.reads_principal and np.any(events.principal)):
            return events
        principal = events.take(np.flatnonzero(events.principal))
        return Events.concatenate([events, replace(principal, code=principal.code.map(as_principal))])

    def _results(self, records: Records, tally: Metadata) -> list[Results]:
        if not self.requires_visit_id:
            return records.measurements.blocks
        for results in records.measurements.blocks:
            tally.exclude("measurements rows dated after their visit's discharge", results.owner < 0)
        return [results.only(results.owner >= 0) for results in records.measurements.blocks]


def _of_ended_steps(blocks: list[Results], records: Records, steps: Steps, is_open: Array) -> Iterator[Chunk]:
    for results in blocks:
        step = steps.holding(np.maximum(results.owner, BLANK), *records.measurements.patients_and_times(results))
        ended = ~is_open[step]
        yield Chunk(step[ended], results.test[ended], results.value[ended])


def _count_unread(events: Events, blocks: list[Results], records: Records, tally: Metadata) -> None:
    """What the stays that have not ended hold."""
    is_open = with_spare(records.open_stays, False)  # the spare last element is BLANK's
    if is_open.any():
        unread = events.take(is_open[events.visit])
        tally.exclude("tokens of a stay with no discharge", len(distinct_by_row(unread.visit, unread.code.rows, 0)[0]))
        for results in blocks:
            tally.exclude("measurements rows of a stay with no discharge", is_open[np.maximum(results.owner, BLANK)])


def _outside_visits(records: Records, events: Events, results: list[Results]) -> tuple[Array, Array]:
    """A patient and a time for every day on which some of these fall in no visit. Days may repeat."""
    outside = events.visit == BLANK
    patients, times = [events.patient[outside]], [events.time[outside]]
    for block in results:
        patient, time = records.measurements.patients_and_times(block.take(block.owner < 0))
        new_day = run_starts(patient) | run_starts(day_of(time))
        patients.append(patient[new_day])
        times.append(time[new_day])
    return np.concatenate(patients), np.concatenate(times)


def _check_step_sizes(selection: Selection, records: Records) -> None:
    steps, tests = selection.steps, selection.courses.sizes
    crowded = (np.bincount(selection.step, minlength=len(steps)) + tests > MAX_TOKENS_PER_VISIT)[selection.step]
    sizes = np.diff(distinct_by_row(selection.step[crowded], selection.code.rows[crowded], len(steps))[1]) + tests
    step = sizes.argmax()
    if sizes[step] > MAX_TOKENS_PER_VISIT:
        place = f"Visit {records.visits.id[steps.visit[step]].as_py()!r}"
        if steps.visit[step] == BLANK:
            place = f"{day_of(steps.ended[step])} of patient {records.patients.id[steps.patient[step]].as_py()!r}"
        raise MlrlError(
            f"{place} holds {sizes[step]:,} distinct tokens; the limit is {MAX_TOKENS_PER_VISIT:,}. Check the visit "
            "ids, or ask for less in data.features or data.code_level."
        )
