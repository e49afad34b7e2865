"""The `data` keys that every source shares."""

from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, PositiveInt, field_validator

from mlrl.errors import MlrlError, Settings

Feature = Literal["diagnoses", "procedures", "drugs", "labs", "demographics", "encounter"]
CodeLevel = Literal["category", "first3", "full"]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value or [])]


class Conventions(Settings):
    """What a whole file shows about its spelling, and one patient's rows may not. None where it showed nothing."""

    day_first: bool | None = None
    icd_version: Literal[9, 10] | None = None
    dotted_codes: bool | None = None  # only codes with a dot are finer than their category
    marks_admissions: bool | None = None  # so that a visit with no admission event is outpatient


class SourceSettings(Settings):
    name: str
    path: UserPath | None = None
    code_level: CodeLevel = "category"
    features: list[Feature | Literal["all"]] = ["diagnoses"]  # noqa: RUF012 (pydantic copies defaults)
    icd_map: UserPath | None = None
    end: date | None = None
    shifted_dates: bool | None = None
    follow_up_days: PositiveInt | None = None
    encoding: str = "utf-8"
    day_first: bool | None = None
    pad_codes: bool = False
    conventions: Conventions = Conventions()  # a saved model's, which settle what the data at hand leaves open

    @field_validator("features", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        if not value:
            raise ValueError("name at least one feature")
        return [value] if isinstance(value, str) else value

    def existing_path(self) -> Path:
        if self.path is None:
            raise MlrlError(f"data={self.name} reads your own files. Say where they are with data.path=...")
        if not self.path.exists():
            raise MlrlError(f"data.path={self.path} does not exist.")
        return self.path
