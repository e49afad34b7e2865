"""What every source is: the `data` keys that all of them share, and a way to read Records."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import PositiveInt, field_validator

from mlrl.errors import MlrlError, Settings
from mlrl.sources.records import Metadata, Records
from mlrl.sources.settings import CodeLevel, Conventions, Feature, IcdMap, UserPath


class Source(Settings):
    """A subclass adds its own keys as fields, and implements `read`."""

    name: str
    path: UserPath | None = None
    code_level: CodeLevel = "category"
    features: list[Feature | Literal["all"]] = ["diagnoses"]  # noqa: RUF012 (pydantic copies defaults)
    icd_map: IcdMap = None
    end: date | None = None
    shifted_dates: bool | None = None
    follow_up_days: PositiveInt | None = None
    encoding: str = "utf-8"
    day_first: bool | None = None
    decimal_comma: bool | None = None
    pad_codes: bool = False
    require_visit_id: bool | None = None
    conventions: Conventions = Conventions()  # a saved model's, which settle what the data at hand leaves open
    task_features: tuple[Feature, ...] = ()  # read for the task, where the data has them, even if no model sees them

    not_keys: ClassVar[set[str]] = {"conventions", "task_features"}  # which mlrl sets, and no user
    # A saved model applies a subclass's own keys to new data too, as they say how it is laid out. These it does not.
    not_remembered: ClassVar[tuple[str, ...]] = ()

    @field_validator("features", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        if not value:
            raise ValueError("name at least one feature")
        return [value] if isinstance(value, str) else value

    def read(self) -> Records:
        """All patients and visits, with the events of `features`, and of those `task_features` that the data has."""
        raise NotImplementedError(f"{type(self).__name__} must implement read().")

    def also_reading(self, features: Sequence[Feature]) -> Self:
        """For a task whose outcome or rules lie in features that the model may not read."""
        further = [feature for feature in features if not {feature, "all"} & {*self.features}]
        return self.model_copy(update={"task_features": tuple(further)})

    def features_as_read(self, conventions: Conventions) -> Sequence[str]:
        """`features`, for a source that may find one of them to be another."""
        return self.features

    def declare(self, metadata: Metadata) -> None:
        """Puts what the user states about the dates in the place of what the source knows."""
        for key in ("end", "shifted_dates", "follow_up_days"):
            stated = getattr(self, key)
            if stated is not None and not metadata.dated:
                raise MlrlError(f"data.{key} needs dates, and data={self.name} has none. Leave it out.")
            if stated is not None:
                setattr(metadata, key, stated)

    def with_declarations(self, records: Records) -> Records:
        """The records under `declare`, for those that outside code made without these keys."""
        metadata = records.metadata.copy()
        self.declare(metadata)
        return replace(records, metadata=metadata)

    def existing_path(self) -> Path:
        if self.path is None:
            raise MlrlError(f"data={self.name} reads your own files. Say where they are with data.path=...")
        if not self.path.exists():
            raise MlrlError(f"data.path={self.path} does not exist.")
        return self.path


class ExtractSource(Source):
    """The further keys of a user's own tables or frames."""

    icd_version: Literal[9, 10, "other"] | None = None
    visit_ids_per_patient: bool = False
    ub04: bool | None = None
