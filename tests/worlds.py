"""Small drawn extracts with every kind of event, on a coarse clock so that times often coincide."""

from dataclasses import dataclass

import pandas as pd
from hypothesis import strategies as st

from mlrl.sources import build_source, read_records

# A few days around a year's end. Multiples of 24 are dates with no clock time.
START = pd.Timestamp("2020-12-28")
HOURS = [0, 9, 15, 24, 33, 48, 57, 60, 72, 81, 96, 105, 120, 144, 200]
BILLED, TIMED = ("diagnoses", "procedures"), ("drugs", "labs", "measurements")
LAYOUT = {
    "patients": {"file": "patients", "inputs": ["language"]},
    "visits": {"file": "visits", "inputs": ["drg"], "inputs_at_admission": ["ward"], "categories": ["drg"]},
    "events": [{"file": feature, "feature": feature} for feature in (*BILLED, *TIMED)],
}


@dataclass(frozen=True)
class Visit:
    patient: int
    start: int
    end: int | None
    inpatient: bool
    died: bool = False
    word: int = 0  # which decides all that is said of it at its end


@dataclass(frozen=True)
class Event:
    visit: int
    feature: str
    names_visit: bool
    hour: int | None  # of a billed code: None, or 0 for the day of admission
    word: int


def at(hour):
    return pd.NaT if hour is None else START + pd.Timedelta(hours=hour)


def known(hour):
    """When what ends at that hour is known, in hours."""
    return hour + 24 - 1 / 3600 if hour % 24 == 0 else hour


@st.composite
def visits(draw, may_overlap=True):
    found = []
    for patient in range(2):
        free_from = 0
        for start in sorted(draw(st.lists(st.sampled_from(HOURS), min_size=1, max_size=4))):
            end, inpatient = start + draw(st.sampled_from([0, 6, 24, 48, 72, 111])), draw(st.booleans())
            if may_overlap or not inpatient or start >= free_from:
                found.append(Visit(patient, start, end, inpatient, word=draw(st.integers(0, 3))))
                free_from = max(free_from, known(end)) if inpatient else free_from
    return found


events = st.lists(
    st.one_of(
        st.builds(
            Event,
            st.integers(0, 7),
            st.sampled_from(BILLED),
            st.booleans(),
            st.sampled_from([None, 0]),
            st.integers(0, 3),
        ),
        st.builds(
            Event, st.integers(0, 7), st.sampled_from(TIMED), st.booleans(), st.sampled_from(HOURS), st.integers(0, 3)
        ),
    ),
    max_size=20,
)


def records_of(drawn_visits, drawn_events, deaths=(None, None)):
    """A third patient has every feature, and dies in hospital, so that each task can be asked."""
    all_visits = [*drawn_visits, Visit(2, 9, 105, True, died=True)]
    all_events = [
        *drawn_events,
        *(Event(len(drawn_visits), feature, True, 15, word) for feature in (*BILLED, *TIMED) for word in range(4)),
    ]
    frames = {
        "patients": pd.DataFrame(
            {"patient_id": range(3), "birth_date": "1950-12-30", "sex": "F", "language": "en"}
            | {"death_date": pd.to_datetime([at(hour) for hour in (*deaths, 105)])}
        ),
        "visits": pd.DataFrame(
            {"patient_id": visit.patient, "visit_id": row + 1, "admitted": at(visit.start), "discharged": at(visit.end)}
            | {"inpatient": visit.inpatient, "died": visit.died, "ward": f"w{row}", "drg": visit.word}
            | {"discharged_to": ["home", "hospice"][visit.word % 2] if visit.inpatient and not visit.died else None}
            for row, visit in enumerate(all_visits)
        ),
    }
    for feature in (*BILLED, *TIMED):
        frames[feature] = pd.DataFrame(_row(event, all_visits) for event in all_events if event.feature == feature)
    source = build_source({"name": "tables", "features": "all", "end": "2030-01-01"})
    return read_records(source, frames | {"layout": LAYOUT})


def _row(event, all_visits):
    visit, is_billed = all_visits[event.visit], event.feature in BILLED
    time = at(visit.start).normalize() if is_billed and event.hour == 0 else at(event.hour)
    return (
        {"patient_id": visit.patient, "visit_id": str(event.visit + 1) if event.names_visit or pd.isna(time) else None}
        | {"time": time, "code": f"40{event.word}" if is_billed else f"c{event.word % 2}"}
        | ({"value": event.word} if event.feature == "measurements" else {})
    )
