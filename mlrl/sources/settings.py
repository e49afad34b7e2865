"""Types of the `data` keys, which sources, cohorts and saved models share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from mlrl.errors import Settings

Feature = Literal["diagnoses", "procedures", "drugs", "labs", "measurements", "demographics", "encounter"]
CodeLevel = Literal["category", "first3", "full"]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
IcdMap = bool | UserPath | None  # true for the mapping that comes with mlrl
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value or [])]


class Conventions(Settings):
    """What a whole file shows about its spelling, and one patient's rows may not. None where it showed nothing."""

    day_first: bool | None = None
    decimal_comma: bool | None = None  # in the results of tests
    icd_version: Literal[9, 10] | None = None
    dotted_codes: bool | None = None  # only codes with a dot are finer than their category
    marks_admissions: bool | None = None  # so that a visit with no admission event is outpatient
    observation_periods: Literal["enrolment", "span"] | None = None  # OMOP's
    result_columns: list[str] | None = None  # those among a table's `labs` that hold results, not names of tests
    layout: dict[str, Any] | None = None  # of several files
