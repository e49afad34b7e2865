"""Packing the results of tests as they stream by, and putting them in order once all are in."""

from collections import defaultdict

import numpy as np
import pandas as pd

from mlrl.arrays import Array, earliest_by, inverse_of, rows_by_key, run_starts, time_keys
from mlrl.sources.codes import Codes
from mlrl.sources.column import BLANK, Column
from mlrl.sources.measurements import UNTIMED, Measurements, Results, patient_of, seconds_of, time_of, token_of
from mlrl.sources.placement import Placement
from mlrl.sources.records import Metadata, Visits
from mlrl.sources.times import NO_TIME, day_of

# Patients are dealt into this many buckets, which are sorted one at a time. So sorting needs little further memory.
BUCKETS = 64
ROW = np.dtype([("owner", "i4"), ("test", "i4"), ("known", "i4"), ("taken", "i4"), ("value", "f4")])
ANY_DAY = np.datetime64("2000-01-01", "s")  # the origin of patients whose visits have no dates
MOST_NAMED, MANY_WORDINGS = 10, 100
SEPARATOR = "\x1f"


class Collector:
    """`add` each batch, then `finish`."""

    def __init__(self, patient_count: int, visits: Visits, metadata: Metadata) -> None:
        first_seen = earliest_by(visits.patient, visits.admitted, patient_count)
        self.origin = np.where(np.isnat(first_seen), ANY_DAY, first_seen)
        self.patient_of_visit = visits.patient
        self.metadata = metadata
        self.tests: dict[str, int] = {}  # each code with its unit, numbered as they come
        self.buckets: dict[int, bytearray] = defaultdict(bytearray)

    def add(self, part: Codes) -> None:
        """Each of the results has a visit, or else a patient and a time."""
        owner = part.visit if part.patient is None else np.where(part.visit == BLANK, ~part.patient, part.visit)
        patient = patient_of(owner, self.patient_of_visit)
        known = np.full(len(part), NO_TIME) if part.time is None else part.time
        rows = np.empty(len(part), ROW)
        rows["owner"], rows["test"], rows["value"] = owner, self._numbers_of_tests(part), part.value + 0.0  # no -0.0
        fits = np.ones(len(part), bool)
        for name, times in (("known", known), ("taken", known if part.taken is None else part.taken)):
            rows[name] = seconds = seconds_of(times, self.origin[patient])
            fits &= (np.abs(seconds) < UNTIMED - 2**25) | np.isnat(times)  # a year is spare for what `finish` adds
        self.metadata.exclude("measurements rows dated over 67 years from the patient's first visit", ~fits)
        bucket = np.where(fits, patient.astype(np.int64) * BUCKETS // len(self.origin), BUCKETS)
        for number, chosen in rows_by_key(bucket).items():
            if number < BUCKETS:
                self.buckets[number] += rows.take(chosen).tobytes()

    def finish(self, placement: Placement, new_row: Array) -> Measurements:
        """`placement` has the visits in their final order, and `new_row` each one's place in it."""
        spellings = sorted(self.tests)
        rank = inverse_of(np.array([self.tests[spelling] for spelling in spellings], np.int64))
        rank = rank.astype(np.min_scalar_type(len(rank)))
        blocks = [
            self._in_order(np.frombuffer(self.buckets.pop(number), ROW), rank, placement, new_row)
            for number in sorted(self.buckets)
        ]
        pairs = [spelling.split(SEPARATOR, 1) for spelling in spellings]
        codes, units = Column.of([code for code, _ in pairs]), Column.of([unit or None for _, unit in pairs])
        self.metadata.notes += _doubts(codes, units, self.metadata.names)
        return Measurements(blocks, codes, units, self.origin, placement.visits.patient)

    def _numbers_of_tests(self, part: Codes) -> Array:
        unit = Column.constant(None, len(part)) if part.unit is None else part.unit
        test = part.code.combine(unit, lambda code, unit: f"{code}{SEPARATOR}{unit or ''}")
        return test.spread([self.tests.setdefault(name, len(self.tests)) for name in test.values.to_pylist()], BLANK)

    def _in_order(self, rows: Array, rank: Array, placement: Placement, new_row: Array) -> Results:
        patient = patient_of(rows["owner"], self.patient_of_visit)
        origin = self.origin[patient]
        owners_row = new_row[rows["owner"].clip(min=0)]
        named = np.where(rows["owner"] < 0, BLANK, owners_row)
        visit, known = placement.of_results(named, patient, time_of(rows["known"], origin))

        # A course is one test's results in a visit, or on a day outside any visit.
        occasion, outside = visit.astype(np.int64), np.flatnonzero(visit == BLANK)
        days = time_keys(patient[outside], day_of(known[outside]))
        occasion[outside] = len(placement.visits) + pd.factorize(days)[0]
        test = rank[rows["test"]]
        course = occasion * len(rank) + test
        # Results of the same moment go by their value, so that the order of the file's rows does not matter.
        moment = (rows["taken"].astype(np.int64) << 32) + _sortable(rows["value"])
        order = _order_by(course, moment)
        starts = np.flatnonzero(run_starts(course[order]) | run_starts(moment[order]))
        self.metadata.exclude("repeated measurements rows", len(order) - len(starts))
        seconds = np.minimum.reduceat(seconds_of(known, origin)[order], starts).clip(max=UNTIMED)
        kept, owner = order[starts], np.where(visit == BLANK, ~patient, visit).astype(np.int32)
        return Results(owner[kept], test[kept], seconds.astype(np.int32), rows["value"][kept])


def _order_by(first: Array, second: Array) -> Array:
    """As np.lexsort, but faster: two plain sorts of integers, which NumPy vectorises."""
    by_second = np.argsort(second)
    rank = pd.factorize(first, sort=True)[0][by_second]
    return by_second[np.sort((rank << 32) + np.arange(len(rank))) & 0xFFFFFFFF]


def _sortable(values: Array) -> Array:
    """32-bit floats as unsigned integers in the same order."""
    bits = values.view(np.uint32)
    return np.where(np.signbit(values), ~bits, bits | np.uint32(1 << 31))


def _doubts(codes: Column, units: Column, names: dict[str, str]) -> list[str]:
    """Notes on the tests that come in several units, and on those whose results are free text."""
    in_units: dict[str, list[str]] = defaultdict(list)
    wordings: dict[str, int] = defaultdict(int)
    for code, unit in zip(codes.text().to_pylist(), units.text().to_pylist(), strict=True):
        test, in_words, _ = code.partition(" = ")
        name = names.get(test, test.partition(":")[2])
        if in_words:
            wordings[name] += 1
        else:
            in_units[test].append(unit or "no unit")
    mixed = [
        token_of(names.get(test, test.partition(":")[2]), ", ".join(found))
        for test, found in in_units.items()
        if len(found) > 1
    ]
    wordy = [name for name, count in wordings.items() if count >= MANY_WORDINGS]
    notes = {
        "These tests come in several units, and each unit is read as a test of its own": mixed,
        f"These tests have {MANY_WORDINGS} or more different results in words, each of which is a token": wordy,
    }
    return [
        f"{text}: {'; '.join(tests[:MOST_NAMED])}{' and more' if len(tests) > MOST_NAMED else ''}."
        for text, tests in notes.items()
        if tests
    ]
