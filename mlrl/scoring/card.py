"""model.json: all that a saved model knows beside its weights."""

from typing import Any

from pydantic import Field

from mlrl.cohort.tokenizer import Tokenizer
from mlrl.errors import Settings
from mlrl.evaluation.calibration import Calibration
from mlrl.results import Development
from mlrl.sources.settings import Conventions

FORMAT = 2


class Scale(Settings):
    """The sizes of a numeric field's training values, zeros aside."""

    quartiles: tuple[float, float, float]
    usual_range: tuple[float, float]  # from the 0.1st to the 99.9th percentile
    floor: float | None  # no real value is lower; None for a field that can be negative
    ceiling: float  # no real value is larger in size


class Profile(Settings):
    """What the training visits looked like. The defaults stand for what a format 1 model did not keep."""

    coded_share: float  # of the training samples, those whose last visit has a diagnosis
    field_shares: dict[str, float]  # of the survived stays, those with a token of each field
    scales: dict[str, Scale]
    ongoing_shares: dict[str, float] = Field(default_factory=dict)  # the same, of the stays as far as samples read them
    outpatient_share: float = 0.0
    diagnoses_per_visit: float | None = None
    token_shares: dict[str, float] = Field(default_factory=dict)  # of the visits, for the commonest tokens
    choice_fields: list[str] = Field(default_factory=list)  # nearly always filled, and only with common values
    quartiles: dict[str, tuple[float, float, float]] = Field(default_factory=dict)


class ModelCard(Settings):
    model: dict[str, Any]  # its name and `model` keys
    task: dict[str, Any]  # its name and `task` keys
    question: str = ""  # that task in one sentence, for whoever opens the file
    tokenizer: Tokenizer
    synthetic: bool
    threshold: float  # with horizons, at the last
    earlier_thresholds: list[float] = Field(default_factory=list)  # at the others
    threshold_rule: str | None = None  # by which they were chosen; format 1 did not keep it
    calibration: Calibration
    layout: dict[str, Any]  # the run's `data.` keys, flat and free of paths
    conventions: Conventions
    profile: Profile
    development: Development | None = None  # format 1 did not keep it
    limits_undated_ages: bool = True  # whether task.min_age also applies to an age that comes with no birth date
    inherits_patients: bool = False  # whether it started from another model, whose patients its run folder lists

    @property
    def thresholds(self) -> list[float]:
        return [*self.earlier_thresholds, self.threshold]
