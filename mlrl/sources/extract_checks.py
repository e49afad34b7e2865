"""Catching a layout that would silently lose a file's events, or read them before they were known."""

from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from mlrl.errors import MlrlError
from mlrl.sources.codes import Owner
from mlrl.sources.column import BLANK
from mlrl.sources.dates import looks_like_dates, parse_dates
from mlrl.sources.extract_files import ExtractFiles
from mlrl.sources.layout import EventsEntry
from mlrl.sources.owners import Owners
from mlrl.sources.records import Metadata
from mlrl.sources.scan import Cells, Table
from mlrl.sources.source import Source
from mlrl.sources.times import DAY, day_of

MANY_UNOWNED, MANY_MISPLACED = 0.2, 0.01


@dataclass
class Ownership:
    """How many of a file's rows have found their visit or their patient."""

    file: str
    id_headings: list[str]
    rows: int = 0
    owned: int = 0
    example: str = ""  # an id that was not found
    has_times: bool = False

    def count(self, table: Table | Cells, owner: Owner, has_times: bool) -> None:
        self.has_times = has_times
        is_owned = (owner.visit != BLANK) | (has_times and owner.patient != BLANK)
        self.owned += int(is_owned.sum())
        self.rows += len(table) - (table.where(~is_owned).blank_rows() if isinstance(table, Cells) else 0)
        if not self.owned and not self.example:
            ids = (table[heading].values for heading in self.id_headings)
            self.example = next((values[0].as_py() for values in ids if len(values)), "")

    def check(self, metadata: Metadata) -> None:
        if self.example and not self.owned:
            raise MlrlError(
                f"No row of {self.file} belongs to a known visit or patient. It has ids such as {self.example!r}. "
                "Check which columns hold the ids, and spell them alike in each file."
            )
        if self.rows - self.owned > MANY_UNOWNED * self.rows:
            metadata.notes.append(
                f"{1 - self.owned / self.rows:.0%} of the rows of {PurePath(self.file).name} are left out. They name a "
                "visit that is unknown or another patient's, or they name none and lack a known patient or a time."
            )


def check_no_time_is_overlooked(entry: EventsEntry, files: ExtractFiles, owners: Owners, settings: Source) -> None:
    """For events with no time, which are read at their visit's end. A column of dates may show that to be wrong."""
    cells = files.first_rows(entry)
    owner, visits = owners.find(cells, *files.headings_of_ids(entry)), owners.visits
    named, first_day, last_day = owner.visit != BLANK, day_of(visits.admitted), day_of(visits.discharged)
    for heading in (heading for heading in cells.unused if looks_like_dates(cells[heading])):
        try:
            (times,) = parse_dates([cells[heading]], settings, Metadata())
        except MlrlError:
            continue
        day, start, end = day_of(times), first_day[owner.visit], last_day[owner.visit]
        near_its_visit = named & (day >= start - DAY) & (day <= end + 30 * DAY)
        misplaced = np.count_nonzero((named & (day > end)) | (owner.patient != BLANK))
        if near_its_visit.sum() >= named.sum() / 2 and misplaced > MANY_MISPLACED * len(cells):
            raise MlrlError(
                f"In the layout, {files.name_of(entry)} has no time, but {entry.file} has dates under {heading}. "
                "Without a time, some of its rows would be lost, or read before they happened. Name the heading, as "
                f"in columns: {{time: {heading}}}, or write time: null."
            )
