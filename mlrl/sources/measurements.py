"""The results of tests, packed into 16 bytes or fewer each."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from mlrl.arrays import Array
from mlrl.sources.column import BLANK, Column
from mlrl.sources.principal import split_principal
from mlrl.sources.rows import Events, Rows
from mlrl.sources.times import NO_TIME

FIELD = "measurement"
UNTIMED = np.iinfo(np.int32).max  # so that it sorts last


@dataclass(frozen=True)
class Results(Rows):
    """All results of some patients. Those of one test in one visit or day stand together, in the order taken."""

    owner: Array  # a row of Visits or, for a result that falls in none, the `~` of a row of Patients
    test: Array  # a row of Measurements.codes
    seconds: Array  # from the patient's origin until it became known, or UNTIMED
    value: Array  # NaN for a result in words


@dataclass(frozen=True)
class Measurements:
    """`events` unpacks them."""

    blocks: list[Results]  # in the order of their patients
    codes: Column  # as in measurement:creatinine, or measurement:nitrite = positive
    units: Column  # of each code; a code has a row for each of its units
    origin: Array  # a time for each patient
    patient_of_visit: Array

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    @property
    def tokens(self) -> list[str]:
        """For each row of `codes`."""
        return self.codes.combine(self.units, token_of).text().to_pylist()

    def events(self, pattern: str = "") -> Events:
        """The results whose code matches, as in "^measurement:hba1c$". Each takes 32 bytes here."""
        return Events.concatenate(list(self.unpacked(self.codes.matches(pattern))))

    def unpacked(self, chosen_tests: Array) -> Iterator[Events]:
        for block in self.blocks:
            block = block.only(chosen_tests[block.test])
            patient, time = self.patients_and_times(block)
            feature, visit = Column.constant("measurements", len(block)), np.maximum(block.owner, BLANK)
            yield Events(patient, visit, time, feature, self.codes[block.test], block.value, self.units[block.test])

    def patients_and_times(self, results: Results) -> tuple[Array, Array]:
        patient = patient_of(results.owner, self.patient_of_visit)
        return patient, time_of(results.seconds, self.origin[patient])


def patient_of(owner: Array, patient_of_visit: Array) -> Array:
    return np.where(owner < 0, ~owner, patient_of_visit[np.maximum(owner, 0)]).astype(np.int32)


def time_of(seconds: Array, origin: Array) -> Array:
    return np.where(seconds == UNTIMED, NO_TIME, origin + seconds.astype("m8[s]"))


def seconds_of(times: Array, origin: Array) -> Array:
    """As int64, so that the caller can see which are too large to pack."""
    return np.where(np.isnat(times), UNTIMED, (times - origin).view(np.int64))


def token_of(code: str, unit: str | None) -> str:
    """A test in two units has two tokens."""
    return f"{code} [{unit}]" if unit else code


def is_test(token: str) -> bool:
    return token.startswith(f"{FIELD}:")


def tested_in(token: str) -> str:
    """The code of a measurement's test, without its unit or its result in words. Any other token stays as it is."""
    return re.sub(r"( \[[^\]]*\]| = .*)$", "", token) if is_test(token) else token


def names_of(tokens: Iterable[str], by_code: Mapping[str, str]) -> dict[str, str]:
    """The names of those tokens that have one. A measurement's is its test's, followed by its unit or its result."""
    names = {}
    for token in tokens:
        plain = split_principal(token)[1]
        code = plain if plain in by_code else tested_in(plain)
        if code in by_code:
            names[token] = by_code[code] + plain.removeprefix(code)
    return names
