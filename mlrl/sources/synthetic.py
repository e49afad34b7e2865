"""Made-up patients, shaped by default like the cohort in the paper's Table 1.

A patient has a few chronic conditions, each with an onset and a speed of progress, and each visit brings an acute
illness. Codes are noisy draws from the current stage of those conditions, from the illness and from a skewed
background. Death depends on the hidden state (conditions, stages, illness, age and unobserved frailty), never on the
codes as written, so no model's form matches it. As in the paper's cohort, everyone lives to a second visit.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
from pydantic import NonNegativeInt, PositiveInt
from scipy.special import expit

from mlrl.arrays import Array, distinct_by_row, rank_in_run
from mlrl.errors import MlrlError
from mlrl.registry import SOURCES
from mlrl.sources.assemble import assemble
from mlrl.sources.codes import plain_codes
from mlrl.sources.column import Column
from mlrl.sources.icd import diagnosis_code
from mlrl.sources.records import Metadata, Records, make_patients, make_visits
from mlrl.sources.source import Source
from mlrl.sources.times import NO_TIME

CATEGORIES, CONDITIONS, ILLNESSES, STAGES, CODES_PER_STAGE = 850, 60, 40, 3, 3
CONDITIONS_PER_PATIENT, MAX_VISITS, MAX_CODES = 5, 42, 39
FIRST_DAY = np.datetime64("2005-01-01", "s")
FOLLOW_UP_DAYS = 365


@SOURCES.register("synthetic")
class SyntheticSource(Source):
    patients: PositiveInt = 7537
    seed: NonNegativeInt = 0

    not_remembered: ClassVar[tuple[str, ...]] = ("patients", "seed")

    def read(self) -> Records:
        return _generate(self)


def _generate(settings: SyntheticSource) -> Records:
    if settings.path:
        raise MlrlError("data.path is set, but data=synthetic reads no file. Name the source too, as in data=table.")
    world = _World.create()
    rng = np.random.default_rng(settings.seed)
    count = settings.patients
    conditions = _skewed(rng, CONDITIONS, (count, CONDITIONS_PER_PATIENT))
    progress = rng.uniform(-1.5, 2.0, conditions.shape)  # negative before onset
    speed = rng.gamma(2.0, 0.2, conditions.shape)
    age = rng.normal(65, 15, count).clip(18.5, 89)
    frailty = rng.normal(0, 0.5, count)
    return_chance = np.where(rng.random(count) < 0.03, 0.95, rng.beta(1.4, 2.4, count))
    day = rng.integers(0, 3650, count)
    birth = _time(day - (age * 365.25).astype(np.int64))
    death = np.full(count, NO_TIME)

    rounds: list[tuple[Array, ...]] = []
    alive, visit_count = np.arange(count), 0
    while len(alive):
        stage = np.floor(progress[alive]).clip(-1, STAGES - 1).astype(np.int64)
        illness = _skewed(rng, ILLNESSES, len(alive))
        chronic = (world.condition_danger[conditions[alive]] * (stage + 1)).sum(1)
        risk = 2.6 * np.log1p(chronic) + world.illness_danger[illness] + 0.025 * (age[alive] - 65) + frailty[alive]
        discharged = day[alive] + 1 + rng.poisson(6, len(alive))
        first = not rounds
        died = (rng.random(len(alive)) < expit(risk - 6.3)) & (not first)
        days_left = np.ceil(rng.weibull(0.7, len(alive)) * np.exp(11.4 - risk)).astype(np.int64)
        gap = np.ceil(rng.lognormal(4.8, 1.2, len(alive))).astype(np.int64)
        returns = (rng.random(len(alive)) < return_chance[alive]) & (gap < days_left) & ~died
        returns = (returns | first) & (len(rounds) + 1 < MAX_VISITS)
        dies = died | (~returns & (days_left <= FOLLOW_UP_DAYS))
        death[alive[dies]] = _time(discharged + np.where(died, 0, days_left))[dies]
        visit, category = world.draw_codes(rng, conditions[alive], stage, illness)
        rounds.append((alive, day[alive], discharged, died, visit + visit_count, category))
        visit_count += len(alive)
        day[alive] = discharged + gap
        progress[alive] += speed[alive] * (gap[:, None] / 365).clip(max=2)
        alive = alive[returns]

    patient, admitted, discharged, died, visit, category = map(np.concatenate, zip(*rounds, strict=True))
    patients = make_patients(_ids(count), birth, Column.of(["f", "m"], rng.integers(0, 2, count)), death)
    visits = make_visits(_ids(visit_count), patient, _time(admitted), _time(discharged), died=died, survived=~died)
    codes = Column.of([diagnosis_code(code, 9) for code in world.codes], category)
    metadata = Metadata(
        shifted_dates=True, follow_up_days=FOLLOW_UP_DAYS, public=True, synthetic=True, fields={"age", "sex"}
    )
    return assemble(settings, patients, visits, {"diagnoses": lambda: [plain_codes(visit, codes)]}, metadata)


@dataclass(frozen=True)
class _World:
    """The diseases, which are the same under every seed so that a model can be tried on fresh patients."""

    codes: list[str]
    condition_codes: Array  # [conditions, stages, codes]
    condition_danger: Array
    illness_codes: Array  # [illnesses, codes]
    illness_danger: Array

    @classmethod
    def create(cls) -> _World:
        rng = np.random.default_rng(2021)
        every_code = [f"{number:03}" for number in range(1, 1000)] + [f"V{number:02}" for number in range(1, 92)]
        return cls(
            rng.choice(every_code, CATEGORIES, replace=False).tolist(),
            rng.integers(0, CATEGORIES * 3 // 4, (CONDITIONS, STAGES, CODES_PER_STAGE)),
            rng.gamma(0.6, 0.8, CONDITIONS),
            rng.integers(0, CATEGORIES // 2, (ILLNESSES, CODES_PER_STAGE)),
            rng.normal(0, 0.8, ILLNESSES),
        )

    def draw_codes(
        self, rng: np.random.Generator, conditions: Array, stage: Array, illness: Array
    ) -> tuple[Array, Array]:
        """The visit and category of each code, for one visit of each patient."""
        sizes = 1 + rng.negative_binomial(3.6, 3.6 / (3.6 + 13.3), len(illness))
        visit = np.repeat(np.arange(len(illness), dtype=np.int32), sizes)
        slot, variant = (
            rng.integers(0, CONDITIONS_PER_PATIENT, len(visit)),
            rng.integers(0, CODES_PER_STAGE, len(visit)),
        )
        origin = rng.random(len(visit), np.float32)
        category = _skewed(rng, CATEGORIES, len(visit))
        chronic = self.condition_codes[conditions[visit, slot], stage[visit, slot], variant]
        category = np.where((origin < 0.55) & (stage[visit, slot] >= 0), chronic, category)
        category = np.where(origin > 0.85, self.illness_codes[illness[visit], variant], category)
        category, offsets = distinct_by_row(visit, category, len(illness))
        visit = np.repeat(np.arange(len(illness), dtype=np.int32), np.diff(offsets))
        kept = rank_in_run(visit) < MAX_CODES
        return visit[kept], category[kept]


def _skewed(rng: np.random.Generator, choices: int, shape: int | tuple[int, int]) -> Array:
    """Draws whose frequency falls with rank as in Zipf's law."""
    return (4 * (1 + choices / 4) ** rng.random(shape) - 4).astype(np.int64)


def _time(days: Array) -> Array:
    return FIRST_DAY + days.astype("m8[D]")


def _ids(count: int) -> pa.StringArray:
    return pa.array(np.arange(1, count + 1)).cast(pa.string())
