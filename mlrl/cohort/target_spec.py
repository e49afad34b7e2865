"""What a model predicts. Like its vocabulary, this is fitted on training patients and saved with it."""

from typing import Literal

from pydantic import Field

from mlrl.errors import Settings

TargetKind = Literal["yes_or_no", "horizons", "categories"]
TOPS = (10, 20, 30)  # the lengths at which a ranking of categories is judged


class TargetSpec(Settings):
    """With every list empty, it is one yes-or-no outcome."""

    # For a time to event:
    horizons: list[int] = Field(default_factory=list)
    cuts: list[int] = Field(default_factory=list)  # the last day of each interval; the horizons are among them
    # The log-odds of the hazard in each interval, over all samples: the outcome's and, if it competes, death's.
    baseline: list[list[float]] = Field(default_factory=list)
    # For the next diagnoses, with the commonest first:
    categories: list[str] = Field(default_factory=list)

    @property
    def kind(self) -> TargetKind:
        if self.horizons:
            return "horizons"
        return "categories" if self.categories else "yes_or_no"

    @property
    def notes(self) -> list[str]:
        if not 0 < len(self.categories) < TOPS[-1]:
            return []
        return [f"Only {len(self.categories)} categories are common enough to be learned, so a model can name no more."]
