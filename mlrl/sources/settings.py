"""The `data` keys that every source shares."""

from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, field_validator

from mlrl.errors import MlrlError, Settings

Feature = Literal["diagnoses", "procedures", "drugs", "labs", "demographics", "encounter"]
CodeLevel = Literal["category", "first3", "full"]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class SourceSettings(Settings):
    name: str
    path: UserPath | None = None
    code_level: CodeLevel = "category"
    features: list[Feature | Literal["all"]] = ["diagnoses"]  # noqa: RUF012 (pydantic copies defaults)
    icd_map: UserPath | None = None
    end: date | None = None
    encoding: str = "utf-8"
    day_first: bool | None = None
    pad_codes: bool = False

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
