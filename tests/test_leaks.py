"""Nothing after a sample's time reaches its input, for any anchor, task or feature."""

from dataclasses import replace

import numpy as np
import pytest
import worlds
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from worlds import BILLED, HOURS, Event, Visit, at, known, records_of

from mlrl.cohort.tasks import build_task
from mlrl.cohort.tokenizer import Tokenizer
from mlrl.data.histories import EncodedVisits, Histories
from mlrl.scoring.moments import scorable

ANCHORS = [
    {"at": "discharge"},
    {"at": "visit"},
    {"at": "year_end"},
    {"at": "2020-12-30"},
    *({"at": "admission", "hours": hours} for hours in (0, 24, 48)),
]
RULES = {"require": ["drug:c0", "icd9:40"], "exclude": ["measurement:c1>2", "icd9:403"], "index": "first"}
QUESTIONS = [
    *({"name": "mortality"} | anchor for anchor in ANCHORS),
    *({"name": "admission", "lookback_days": 1} | anchor for anchor in ANCHORS),
    *({"name": "diagnosis", "codes": ["icd9:401"]} | anchor for anchor in ANCHORS),
    *({"name": "readmission", "history_days": 1} | RULES | anchor for anchor in ANCHORS),
    *({"name": name, "hours": 9} for name in ("hospital_mortality", "long_stay")),
    {"name": "next_visit_mortality"},
]


def inputs_of(records, question, until=None):
    """By patient, time and visit: each step's age, codes, numbers and courses, as they are before any fitting."""
    task = build_task(question)
    anchors = scorable(task, records)
    chosen = {"features": records.metadata.features, "code_level": "full", "icd10_mapped": False, "max_visits": 100}
    tokenizer = Tokenizer(**chosen, **task.view.model_dump(), days_since_visit=(0, 999))
    tokens = tokenizer.tokenize(records, None, records.metadata.copy(), anchors)
    anchors = anchors.take((anchors.patient < 2) & (until is None or anchors.time <= until))
    histories = Histories.at(EncodedVisits.encode(tokens, tokenizer), anchors)
    names, values = tokens.names.take(tokens.ids).to_pylist(), np.nan_to_num(tokens.values(), nan=-1).tolist()
    steps = iter(
        (days, {names[row]: values[row] for row in range(*tokens.offsets[step : step + 2])})
        for step, days in zip(histories.visits(), histories.days_back().round(6), strict=True)
    )
    keys = zip(anchors.patient, anchors.time, records.visits.id.take(anchors.visit).to_pylist(), strict=True)
    return {key: [next(steps) for _ in range(length)] for key, length in zip(keys, histories.lengths, strict=True)}


def with_another_future(visits, events, now, longer):
    """What has not ended by `now` ends otherwise, or with no `longer` not at all. What comes later is changed."""

    def goes_on(visit):
        return known(visit.end) > now

    def changed(visit):
        if visit.start > now:
            return replace(visit, start=visit.start + 480, end=visit.end + 500, inpatient=not visit.inpatient)
        # A discharge that is only a date may lie before `now` on that day.
        if not goes_on(visit) or visit.end <= now or not visit.inpatient:
            return replace(visit, word=visit.word + goes_on(visit))
        return replace(visit, end=longer and visit.end + longer, word=visit.word + 1, died=bool(longer and longer % 2))

    def is_to_come(event):
        visit = visits[event.visit]
        return goes_on(visit) and visit.inpatient if event.feature in BILLED else event.hour > now

    later = [replace(event, word=event.word + 1) if is_to_come(event) else event for event in events]
    return list(map(changed, visits)), later


@example([Visit(0, 9, 120, True), Visit(1, 0, 0, False), Visit(1, 24, 144, True)], [], 72, 241)
@settings(max_examples=30, phases=[Phase.explicit, Phase.generate])
@given(
    worlds.visits(may_overlap=False),
    worlds.events,
    st.sampled_from([*HOURS, *map(known, (24, 48, 72))]),
    st.sampled_from([None, 240, 241]),
)
def test_nothing_after_a_samples_time_reaches_its_input(visits, events, now, longer):
    events = [replace(event, visit=event.visit % len(visits)) for event in events]
    events += [Event(row, "diagnoses", row % 2 == 0, 0, 1) for row in range(len(visits))]  # dated at the admission
    # An event that a later visit names stays with that visit, and moving the visit would move it.
    events = [event for event in events if visits[event.visit].start <= now or event.names_visit]
    events = [event for event in events if event.feature in BILLED or event.hour >= visits[event.visit].start]
    first, second = records_of(visits, events), records_of(*with_another_future(visits, events, now, longer))
    until = at(now).round("s").to_datetime64()
    for question in QUESTIONS:
        ours, theirs = inputs_of(first, question, until), inputs_of(second, question, until)
        # A later visit on the same day is part of what defines a transfer, or a day's last visit.
        looks_at_the_day = question.get("at", "discharge") in ("discharge", "visit") and "hours" not in question
        if looks_at_the_day:
            ours, theirs = ({key: found[key] for key in ours.keys() & theirs.keys()} for found in (ours, theirs))
        assert ours == theirs, question


@pytest.mark.parametrize("names_visit", [True, False])
@pytest.mark.parametrize("end", [105, 120, None])
def test_a_stay_that_goes_on_shows_what_was_known_and_no_more(names_visit, end):
    visits = [Visit(0, -100, -100, False), Visit(0, 9, end, True, word=1)]
    timed = [
        ("drugs", 15, 0),
        ("drugs", 57, 1),
        ("labs", 33, 1),
        ("measurements", 5, 0),
        ("measurements", 33, 2),
        ("measurements", 34, 4),
    ]
    events = [Event(1, feature, names_visit, hour, word) for feature, hour, word in timed]
    events += [Event(1, feature, names_visit, 0, 2) for feature in BILLED]
    ((*_, (days, so_far)),) = inputs_of(records_of(visits, events), {"name": "hospital_mortality"}).values()
    assert days == 0
    known_by_then = {"drug:c0", "abnormal_lab:c1", "measurement:c0", "ward:w1", "days_since_last_visit"}
    assert so_far.keys() == known_by_then | {"age", "sex:female", "language:en"}
    # With no visit of its own, the result from before the admission lies on a day that has ended.
    assert so_far["measurement:c0"] == ([0, 2, 0, 2, 1, 2, 2] if names_visit else [2, 2, 2, 2, 2, 2, 1])


@given(st.sampled_from([57, 60, 200]), st.booleans(), st.integers(0, 1))
def test_risk_adjustment_reads_the_stays_codes_but_not_how_it_ended(end, died, destination):
    def read(stay):
        events = [Event(1, "diagnoses", True, None, 2)]
        records = records_of([Visit(0, -100, -50, True), stay], events)
        *_, history = inputs_of(records, {"name": "hospital_mortality", "at": "discharge"}).values()
        return [
            (days, {name: tokens[name] for name in tokens if not name.startswith("drg")}) for days, tokens in history
        ]

    history = read(Visit(0, 9, end, True, died, destination))
    assert history == read(Visit(0, 9, 33, True))
    assert "icd9:402" in history[-1][1]


def test_the_look_back_cuts_a_history_and_may_leave_only_who_the_patient_is():
    visits = [Visit(0, -240, -240, False), Visit(0, 0, 0, False), Visit(1, -240, -240, False)]
    events = [Event(row, "diagnoses", True, None, row) for row in range(3)]
    question = {"name": "admission", "at": "2020-12-31"}
    whole, three_days, two_days = (
        list(inputs_of(records_of(visits, events), question | {"lookback_days": days}).values())
        for days in (None, 3, 2)
    )
    assert [len(history) for history in whole] == [2, 1]
    assert three_days[0] == whole[0][1:]
    assert [[(days, set(tokens)) for days, tokens in history] for history in two_days] == [
        [(2, {"age", "sex:female", "language:en"})]
    ] * 2
