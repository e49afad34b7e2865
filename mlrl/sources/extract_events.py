"""The codes in one of a layout's entries of events."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mlrl.arrays import Array
from mlrl.errors import MlrlError
from mlrl.sources import icd
from mlrl.sources.batches import listed
from mlrl.sources.code_names import CodeNames
from mlrl.sources.codes import Codes, Owner, code_of, field_codes, field_in_unit, field_of, rows_of, text_codes
from mlrl.sources.column import Column
from mlrl.sources.dates import StreamedDates, parse_dates
from mlrl.sources.extract_checks import Ownership, check_no_time_is_overlooked
from mlrl.sources.extract_files import ExtractFiles
from mlrl.sources.extract_visits import Section
from mlrl.sources.lab_results import BLANK_TESTS, ResultReader, codes_of_tests
from mlrl.sources.layout import EventsEntry, Flag, Slot
from mlrl.sources.owners import Owners
from mlrl.sources.records import Metadata
from mlrl.sources.scan import Cells, Table
from mlrl.sources.source import ExtractSource

FIELD_OF_FEATURE = {"diagnoses": "code", "procedures": "procedure", "drugs": "drug", "labs": "abnormal_lab"}


@dataclass(frozen=True)
class EventsReader:
    entry: EventsEntry
    files: ExtractFiles
    of_visits: Section
    owners: Owners
    settings: ExtractSource
    metadata: Metadata

    def read(self) -> Iterator[Codes]:
        ownership = Ownership(self.entry.file, self.files.headings_of_ids(self.entry))
        names = CodeNames(is_stated="name" in self.entry.columns)
        if self.entry.feature == "measurements":
            yield from self._measurements(ownership, names)
        else:
            table = self.files.table(self.entry)
            owner, time = self._owner(table, ownership), None
            if self._time in table and self.metadata.dated:
                (time,) = parse_dates([table[self._time]], self.settings, self.metadata)
            if self.entry.feature in FIELD_OF_FEATURE:
                parts = [self._codes(table, owner.visit, names)]
            else:
                parts = [part for slot in self.entry.slots() for part in self._fields(table, slot)]
            yield from (part.owned_by(owner, time) for part in parts)
        if self.metadata.dated and self._time and not ownership.has_times:
            check_no_time_is_overlooked(self.entry, self.files, self.owners, self.settings)
        ownership.check(self.metadata)
        self.metadata.names |= names.found()

    @property
    def _is_in_visits(self) -> bool:
        return self.entry.file == self.of_visits.entry.file

    def _is_read(self, role: str) -> bool:
        """Among the many columns of the visits' own file, only one that the entry names plays this role."""
        return role in self.entry.columns or not self._is_in_visits

    @property
    def _time(self) -> str:
        """Its heading."""
        return self.entry.heading("time") if self._is_read("time") else ""

    def _owner(self, table: Table | Cells, ownership: Ownership) -> Owner:
        visit_id, patient_id = self.files.headings_of_ids(self.entry)
        if table is self.of_visits.table and visit_id == self.of_visits.entry.heading("visit_id"):
            return Owner(self.of_visits.rows.row)
        can_place = patient_id in table and self._time in table and self.metadata.dated
        if visit_id not in table and not can_place:
            needs = "a visit_id, or else a patient_id and a time" if self.metadata.dated else "a visit_id"
            raise self._mistake(table, needs)
        if self.owners.need_patient_ids and patient_id not in table:
            raise self._mistake(table, "a patient_id, as each patient's visits are numbered afresh")
        owner = self.owners.find(table, visit_id, patient_id)
        ownership.count(table, owner, has_times=self._time in table)
        return owner

    def _mistake(self, table: Table | Cells, needs: str) -> MlrlError:
        return MlrlError(
            f"In the layout, {self.files.name_of(self.entry)} needs {needs}. Name the heading, as in columns: "
            f"{{visit_id: HEADING}}. The other columns of {self.entry.file} are: {listed(table.unused)}."
        )

    def _codes(self, table: Table, visit: Array, names: CodeNames) -> Codes:
        """Of a feature with no values. Their `visit` is their row in the table."""
        feature, slots = self.entry.feature, self.entry.slots()
        if "value" not in self.entry.columns and not (self._is_in_visits or self.entry.is_wide) and feature == "labs":
            table["value"].check(table["value"].filled, "is a value, and labs have none. Use the feature measurements.")
        code = Column.concatenate([table[slot.code] for slot in slots])
        cell = rows_of(code)
        if self.entry.separator:
            cell, code = code.split(self.entry.separator)
        if len(slots) > 1 or self.entry.separator:  # the unused cells of a wide table are not missing codes
            cell, code = cell[code.filled], code[code.filled]
        row = cell % max(len(table), 1)

        version = self.entry.icd_version or (self.settings.icd_version if feature == "diagnoses" else None)
        stated = table[self.entry.heading("icd_version")][row]
        if feature == "diagnoses" and version != "other":
            self._check_zeros(table, code)
            stated = stated.otherwise(Column.constant(str(version), len(row))) if version else stated
            codes = icd.diagnosis_codes(visit[row], code, stated, self.settings, self.metadata)
        elif feature == "procedures" and version in ("9", "10"):
            self._check_zeros(table, code)
            codes = icd.procedure_codes(code, int(version))
        else:
            if feature == "diagnoses":
                self.metadata.exclude("diagnoses rows with a blank code", ~code.filled)
            codes = text_codes(FIELD_OF_FEATURE[feature], rows_of(code), code)

        name = Column.concatenate([self._names(table, slot) for slot in slots])
        if len(name.values) and not self.entry.separator:
            names.add(codes.code, name[cell[codes.visit]])
        if feature == "diagnoses" and (is_principal := self._is_principal(table, cell)) is not None:
            codes = codes.with_principal(is_principal)
        return replace(codes, visit=row[codes.visit])

    def _is_principal(self, table: Table, cell: Array) -> Array | None:
        """A mask of the codes in these cells, counted down one column of codes after another. None if nothing tells."""
        given, heading = self.entry.columns.get("principal", ""), self.entry.heading("principal")
        if self.entry.separator or given is None:  # the order within a cell may be any
            return None
        if self.entry.is_wide:
            return cell < len(table) if len(self.entry.slots()) > 1 else None
        if not (self._is_read("principal") and heading in table):
            return None
        if isinstance(given, Flag):
            return given.in_column(table[heading], "principal", self.metadata.notes)
        ranks = table[heading].matches(r"^[2-9]$")
        table[heading].check(ranks, f"looks like a rank. Write principal: {{column: {heading}, is: [1]}}.")
        return table[heading].flags()

    def _check_zeros(self, table: Table, code: Column) -> None:
        if any(table.holds_integers(slot.code) for slot in self.entry.slots()) and not self.settings.pad_codes:
            raise MlrlError(f"{code.origin} {icd.ZEROS_LOST}")

    def _measurements(self, ownership: Ownership, names: CodeNames) -> Iterator[Codes]:
        slots, dates = self.entry.slots(), StreamedDates(self.settings, self.metadata)
        results = ResultReader([slot.value for slot in slots], self.settings, self.metadata)
        for cells in self.files.batches(self.entry):
            owner = self._owner(cells, ownership)
            time = dates(cells, self._time) if self._time in cells else None
            for slot in slots:
                named = cells.column(slot.code, BLANK_TESTS) if slot.code else Column.constant(slot.value, len(cells))
                test = codes_of_tests(named)
                unit = cells[slot.unit if self._is_read("unit") else ""]
                names.add(test, self._names(cells, slot))
                yield from (part.owned_by(owner, time) for part in results.codes(cells, test, unit, [slot.value]))

    def _names(self, table: Table | Cells, slot: Slot) -> Column:
        return table[slot.name if self._is_read("name") else ""]

    def _fields(self, table: Table, slot: Slot) -> list[Codes]:
        """Facts about a patient or a visit, such as weight or ward, each a number or a text."""
        value = table[slot.value]
        rows = rows_of(value)
        if not slot.code:
            is_category = self.of_visits.entry.is_category(slot.value)
            return field_codes(slot.value, rows, value, is_category, self.metadata) if slot.value in table else []
        field, unit = table[slot.code].map(field_of), table[slot.unit]
        self.metadata.fields |= set(
            field.combine(unit, lambda name, unit: field_in_unit(name or "", unit)).values.to_pylist()
        )
        number = value.numbers().astype(np.float32)
        is_number = ~np.isnan(number)
        text = field.combine(value, lambda name, text: name and text and code_of(name, text))
        return [
            Codes(rows[is_number], field[is_number], number[is_number], unit=unit[is_number]),
            Codes(rows[~is_number], text[~is_number], number[~is_number]),
        ]
