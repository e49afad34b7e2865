"""model.json: all that a saved model knows beside its weights."""

from typing import Any

from mlrl.cohort.tasks import Task
from mlrl.errors import Settings
from mlrl.evaluation.calibration import Calibration
from mlrl.sources.settings import CodeLevel, Conventions, Feature

FORMAT = 2


class Spread(Settings):
    """A numeric field's values in the training visits."""

    low: float  # the 1st percentile
    quartiles: tuple[float, float, float]
    high: float  # the 99th


class Profile(Settings):
    """What the training visits looked like."""

    coded_share: float  # of the training samples, those whose last visit has a diagnosis
    outpatient_share: float
    field_shares: dict[str, float]  # of the visits, those with a token of each field
    token_shares: dict[str, float]  # the same for the commonest tokens
    numbers: dict[str, Spread]


class ModelCard(Settings):
    model: dict[str, Any]
    task: Task
    code_level: CodeLevel
    features: list[Feature]
    icd10_mapped: bool
    max_visits: int
    synthetic: bool
    threshold: float
    calibration: Calibration
    tokens: list[str]
    bins: dict[str, list[float]]
    names: dict[str, str]
    layout: dict[str, Any]  # the run's `data.` keys, flat and free of paths
    conventions: Conventions
    profile: Profile
    limits_undated_ages: bool = True  # whether task.min_age also applies to an age that comes with no birth date
