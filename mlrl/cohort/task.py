"""What a task is: anchors at which to ask, rules on who is included, and an outcome."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from mlrl.arrays import Array
from mlrl.cohort.follow_up import Followed, end_of_data, lost_to_follow_up
from mlrl.cohort.forecasts import ADULT_AGE, Exclusion, discharge_exclusions
from mlrl.cohort.samples import Anchors, Samples, apply_exclusions
from mlrl.errors import MlrlError, Settings
from mlrl.sources.records import Metadata, Records
from mlrl.sources.settings import Feature
from mlrl.sources.source import Source
from mlrl.sources.times import day_of


@dataclass(frozen=True)
class Outcome:
    """What happened after each of some anchors."""

    label: Array  # True or False
    closes: Array  # when the label became known, such as the end of its window; NaT without dates
    unknown: Mapping[str, Array] = field(default_factory=dict)  # masks of the anchors with no label, by reason


class Task(Settings):
    """A question. Its fields are its `task` keys. Most are a `Forecast`."""

    name: str

    # The features that its outcome is read from. A model sees them only if data.features names them too.
    reads: ClassVar[tuple[Feature, ...]] = ()
    # A forecast is made for the living, at a discharge, and may read where they went.
    is_forecast: ClassVar[bool] = False
    # Whether it can be asked at any time, not only at the end of a visit.
    at_any_time: ClassVar[bool] = False
    # Whether everyone whom one could act on is a sample, so that net benefit has a meaning.
    covers_every_discharge: ClassVar[bool] = False
    # Whether it adds nothing private to public data, so that the run may go online.
    is_public: ClassVar[bool] = False

    def in_words(self) -> str:
        """The question in one sentence, for every output."""
        return f"The outcome that task={self.name} defines."

    def refusal(self, records: Records) -> str | None:
        """Why the records cannot answer it, as the rest of a sentence that starts with its name."""
        return None

    def exclusions(self, records: Records) -> list[Exclusion]:
        """The visits at whose end no risk is given, judged only by what was known then."""
        return [Exclusion("stays with no discharge", "still in hospital", records.open_stays)]

    def samples(self, records: Records, source: Source, tally: Metadata) -> Samples:
        """In the order of patients and time. What is left out is counted in `tally`."""
        raise NotImplementedError(f"{type(self).__name__} must implement samples(), or be a Forecast.")


class Forecast(Task):
    """A question at each inpatient discharge. A subclass implements `outcome`, and may add to `exclusions`."""

    min_age: NonNegativeInt = ADULT_AGE

    is_forecast: ClassVar[bool] = True
    # What must still be recorded for the data not to have ended. With None, it ends at its last usual date.
    follows: ClassVar[Followed | None] = None

    def anchors(self, records: Records) -> Anchors:
        return Anchors.at_end_of(records, np.arange(len(records.visits)))

    def exclusions(self, records: Records) -> list[Exclusion]:
        return discharge_exclusions(records, self.min_age)

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        raise NotImplementedError(f"{type(self).__name__} must implement outcome().")

    def refusal(self, records: Records) -> str | None:
        if self.min_age > ADULT_AGE and np.isnan(records.visits.age).all():
            return f"with task.min_age={self.min_age} needs birth dates, which this data lacks"
        return None

    def samples(self, records: Records, source: Source, tally: Metadata) -> Samples:
        anchors = self.anchors(records)
        outcome = self.outcome(records, anchors)
        self._check_outcome(outcome, len(anchors))
        end = end_of_data(records, self.follows, tally)
        exclusions = [
            *((rule.counted_as, rule.applies[anchors.last]) for rule in self.exclusions(records)),
            *outcome.unknown.items(),
            # These go whatever their label, or the positives alone would stay.
            (f"forecasts whose window runs past the end of the data, {end}", day_of(outcome.closes) > end),
        ]
        keep = apply_exclusions(tally, np.ones(len(anchors), bool), exclusions)
        lost = lost_to_follow_up(records, anchors.patient, outcome.closes, keep)
        keep = apply_exclusions(tally, keep, [("forecasts whose window runs past the patient's observed_until", lost)])
        if self.min_age:
            unknown_age = np.isnan(records.visits.age[anchors.last])
            tally.note("forecasts at an unknown age, taken to be adults'", keep & unknown_age)
        return Samples.labelled(anchors, outcome.label, outcome.closes).take(keep)

    def _check_outcome(self, outcome: Outcome, count: int) -> None:
        for name, values, kind, words in (
            ("label", outcome.label, "b", "bool"),
            ("closes", outcome.closes, "M", "time"),
        ):
            if not isinstance(values, np.ndarray) or values.shape != (count,) or values.dtype.kind != kind:
                raise MlrlError(f"task={self.name} must give `{name}` as a NumPy array with a {words} for each anchor.")
