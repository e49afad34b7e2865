"""Which column of the user's table plays which role."""

from typing import ClassVar

from pydantic import Field, field_validator

from mlrl.config import FEATURE_LISTS
from mlrl.errors import MlrlError
from mlrl.sources.batches import Spellings
from mlrl.sources.records import DESTINATION
from mlrl.sources.scan import Readable, Table, scan
from mlrl.sources.source import ExtractSource

REQUIRED = ["patient_id", "visit_id", "admitted", "discharged"]
OPTIONAL = ["icd_version", "died", "death_date", "birth_date", "sex", "inpatient", "planned", DESTINATION]
INPUTS = ["code", *FEATURE_LISTS, "inputs_at_admission"]
LISTS = [*INPUTS, "groups", "categories"]
Headings = dict[str, str | list[str] | None]  # by role
REMEDY = "Name yours with data.columns, as in data.columns.patient_id=MRN."


class TableColumns(ExtractSource):
    """The `data` keys of a table."""

    columns: Headings = Field(default_factory=dict)
    # A saved model's, for the roles that `columns` leaves out. A file may have the role's own name instead.
    saved_columns: Headings = Field(default_factory=dict)

    not_remembered: ClassVar[tuple[str, ...]] = ("columns", "icd_version")  # which have rules of their own

    @field_validator("columns")
    @classmethod
    def _known_roles(cls, columns: Headings) -> Headings:
        for role, heading in columns.items():
            if role not in (*REQUIRED, *OPTIONAL, *LISTS) or (isinstance(heading, list) and role not in LISTS):
                raise ValueError(
                    f"{role} is not among {', '.join(REQUIRED + OPTIONAL)} or the lists {', '.join(LISTS)}"
                )
        return columns

    def heading(self, role: str) -> str:
        return str((self.saved_columns | self.columns).get(role) or role)

    def headings(self, role: str) -> list[str]:
        given = (self.saved_columns | self.columns).get(role) or (["code"] if role == "code" else [])
        return [given] if isinstance(given, str) else given

    def is_saved(self, role: str) -> bool:
        return role in self.saved_columns and role not in self.columns


def scan_columns(settings: TableColumns, source: Readable) -> tuple[Table, list[str]]:
    """The table, whose columns go by `settings.heading`, and the headings of its diagnosis codes."""
    codes = settings.headings("code")
    outcomes = {settings.heading(role).casefold() for role in ("died", "death_date", DESTINATION)}
    for heading in (heading for role in INPUTS for heading in settings.headings(role)):
        if heading.casefold() in outcomes:
            raise MlrlError(f"data.columns lists {heading} as an input, but it tells how a stay ended. Take it out.")

    # A column that the user has named must be there; one under its default or its saved name may be absent.
    named = [role for role in OPTIONAL if settings.heading(role) != role and not settings.is_saved(role)]
    required = [_spellings(settings, role) for role in REQUIRED + named]
    optional = [_spellings(settings, role) for role in OPTIONAL if role not in named]
    for role in LISTS[1:]:  # a saved model checks its own fields, and may be told to do without one
        is_optional = settings.is_saved(role) and role not in ("procedures", "drugs", "labs")
        (optional if is_optional else required).extend(settings.headings(role))
    if settings.is_saved("code"):
        optional += [*codes, "code"]
    else:
        required += codes
    table = scan(source, required, optional, encoding=settings.encoding, remedy=REMEDY)
    if not len(table):
        raise MlrlError("The table has a header and no rows. Check data.path.")

    missing = [heading for heading in codes if heading not in table]
    if missing and (missing != codes or "code" not in table):
        raise MlrlError(
            f"The model read its codes from {', '.join(codes)}, and this table lacks {missing[0]}. {REMEDY}"
        )
    return table, ["code"] if missing else codes


def _spellings(settings: TableColumns, role: str) -> Spellings:
    return (settings.heading(role), role) if settings.is_saved(role) else settings.heading(role)
