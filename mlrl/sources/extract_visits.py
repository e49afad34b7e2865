"""An extract's patients and visits."""

from dataclasses import dataclass, replace

import numpy as np

from mlrl.arrays import Array
from mlrl.errors import MlrlError
from mlrl.sources.assemble import plain_sex
from mlrl.sources.codes import field_of
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import looks_like_dates, parse_dates
from mlrl.sources.endings import Ending, ending_in_ub04, ending_in_words
from mlrl.sources.extract_files import ExtractFiles
from mlrl.sources.layout import Flag, SubjectsEntry
from mlrl.sources.records import DESTINATION, Metadata, Patients, Visits, make_patients, make_visits
from mlrl.sources.row_groups import RowGroups
from mlrl.sources.scan import Table
from mlrl.sources.source import ExtractSource
from mlrl.sources.times import NO_TIME, day_of

PATIENT_DATES = ("birth_date", "death_date", "observed_from", "observed_until")
VISIT_DATES = ("admitted", "discharged")
FIELD_OF_ROLE = {"birth_date": "age", "age": "age", "sex": "sex", "inpatient": "setting", DESTINATION: DESTINATION}
OLDEST_STATED_AGE = 130


@dataclass(frozen=True)
class Section:
    """The table of patients or of visits, and whose each of its rows is."""

    entry: SubjectsEntry
    table: Table
    rows: RowGroups

    def __getitem__(self, role: str) -> Column:
        return self.table[self.entry.heading(role)]

    def __contains__(self, role: str) -> bool:
        return self.entry.heading(role) in self.table

    def groups(self) -> dict[str, Column]:
        """Each patient's, or each visit's."""
        present = (heading for heading in self.entry.groups if heading in self.table)
        return {field_of(heading): self.rows.text(self.table[heading].as_categories()) for heading in present}


class Subjects:
    """Reads `patients` and `visits`, in the order of their files."""

    def __init__(self, files: ExtractFiles, settings: ExtractSource, metadata: Metadata) -> None:
        self.settings, self.metadata = settings, metadata
        layout = files.layout
        table = _with_rows(files, layout.visits)
        patient_id, visit_id = (table[layout.visits.heading(role)].ids() for role in ("patient_id", "visit_id"))
        self.of_visits = Section(layout.visits, table, self._visit_rows(patient_id, visit_id))
        self.of_patients: Section | None = None
        patient_rows = RowGroups.by(patient_id.rows, patient_id, "patient")
        if layout.patients:
            own = _with_rows(files, layout.patients)
            ids = own[layout.patients.heading("patient_id")].ids()
            self.of_patients = Section(layout.patients, own, RowGroups.by(ids.rows, ids, "patient"))
            patient_rows = replace(self.of_patients.rows, row=patient_id.ids_in(self.of_patients.rows.ids))
            if (patient_rows.row == BLANK).all():
                patient_id.refuse(
                    patient_id.filled, "is not among the patients, nor is any other. Spell the ids alike."
                )
        # What is said of a patient in the table of visits fills the blanks in that of patients.
        self._on_patients = [*filter(None, [self.of_patients]), replace(self.of_visits, rows=patient_rows)]
        metadata.dated = _is_dated(self.of_visits, files)
        metadata.fields |= {
            field for role, field in FIELD_OF_ROLE.items() if any(role in one for one in self._on_patients)
        }
        self._times = self._parse_dates()
        self.patients = self._patients()
        owner = np.empty(len(self.of_visits.rows), np.int64)
        owner[self.of_visits.rows.row] = patient_rows.row
        self.visits = self._visits(owner)

    def _visit_rows(self, patient_id: Column, visit_id: Column) -> RowGroups:
        keys = visit_id.rows
        if self.settings.visit_ids_per_patient:
            keys = keys + patient_id.rows.astype(np.int64) * len(visit_id.values)
        visit = RowGroups.by(keys, visit_id, "visit")
        patient = np.empty(len(visit), np.int64)
        patient[visit.row[::-1]] = patient_id.rows[::-1]
        visit_id.check(
            patient[visit.row] != patient_id.rows,
            "is a visit id of more than one patient. If each patient's visits are numbered afresh, "
            "set data.visit_ids_per_patient=true.",
        )
        return visit

    def _parse_dates(self) -> list[dict[str, Array]]:
        """For each of `_on_patients`, its rows' times by role. The visits' file comes first, as it shows most."""
        times = []
        for section in reversed(self._on_patients):
            roles = [role for role in (*VISIT_DATES, *PATIENT_DATES) if role in section]
            parsed = parse_dates([section[role] for role in roles], self.settings, self.metadata)
            times.append(dict(zip(roles, parsed, strict=True)))
        return times[::-1]

    def _patients(self) -> Patients:
        ids = self._on_patients[0].rows.ids
        dates, sex = {role: np.full(len(ids), NO_TIME) for role in PATIENT_DATES}, Column.constant(None, len(ids))
        for section, times in zip(self._on_patients, self._times, strict=True):
            sex = sex.otherwise(section.rows.only(~sex.filled).text(plain_sex(section["sex"])))
            for role in times.keys() & dates.keys():
                said = section.rows.only(np.isnat(dates[role])).agreed(section[role], times[role], NO_TIME)
                dates[role] = np.fmax(dates[role], said)
        birth, death, start, end = dates.values()
        return make_patients(ids, birth, sex, death, observed_from=start, observed_until=end)

    def _visits(self, patient: Array) -> Visits:
        section, undated = self.of_visits, np.full(len(patient), NO_TIME)
        admitted, discharged = (
            section.rows.agreed(section[role], self._times[-1][role], NO_TIME) if role in section else undated
            for role in VISIT_DATES
        )
        ending = self._ending(dead=day_of(self.patients.death[patient]) <= day_of(discharged))
        self.metadata.has_planned = bool(section["planned"].filled.any())
        of_patients = self.of_patients.groups() if self.of_patients else {}
        return make_visits(
            section.rows.ids,
            patient,
            admitted,
            ending.discharges(discharged),
            died=ending.died,
            survived=ending.survived,
            inpatient=self._flag("inpatient") != 0,
            planned=self._flag("planned") == 1,
            age=self._ages(),
            groups={name: column[patient] for name, column in of_patients.items()} | section.groups(),
        )

    def _flag(self, role: str) -> Array:
        """Each visit's flag: 1, 0 or BLANK."""
        section = self.of_visits
        column, given = section[role], section.entry.columns.get(role)
        if isinstance(given, Flag):
            yes = given.in_column(column, role, self.metadata.notes)
            flag = section.rows.agreed(column, np.where(column.filled, yes, BLANK), BLANK)
            return flag if role == "died" else np.maximum(flag, 0)  # a blank is not one of the values
        if not len(column.values):
            return np.full(len(section.rows), BLANK)
        return section.rows.agreed(column, np.where(column.filled, column.flags(), BLANK), BLANK)

    def _ending(self, dead: Array) -> Ending:
        """How each visit ended. `dead` marks the visits whose patient had died by their last day."""
        flag, destination, visit = self._flag("died"), self.of_visits[DESTINATION], self.of_visits.rows
        if not destination.filled.any():
            if self.settings.ub04:
                self.metadata.untrainable.append(
                    "data.ub04 is set, but the table has no discharged_to. Name it with data.columns, or in the layout."
                )
            return Ending(flag == 1, flag == 0, np.zeros(len(visit), bool))
        ending, as_ub04 = ending_in_words(destination), ending_in_ub04(destination)
        if self.settings.ub04:
            ending |= as_ub04
        elif self.settings.ub04 is None:
            undecided = (flag == BLANK) & ~dead
            destination.check(
                (as_ub04.died | as_ub04.ongoing) & undecided[visit.row],
                "means died, or still a patient, if these are UB-04 statuses, and nothing else tells how the stay "
                "ended. Set data.ub04=true or false.",
            )
        return ending.by_visit(visit.row, len(visit)).with_flag(flag == 1, flag == 0)

    def _ages(self) -> Array:
        """In whole years. De-identified data writes the oldest as 90+ or >89."""
        column = self.of_visits["age"].map(lambda age: "90" if age.replace(" ", "") == ">89" else age.strip(">=≥+ "))
        column = self.of_visits.rows.text(column)
        age = np.floor(column.numbers())
        column.check(column.filled & np.isnan(age), "is no age in years. List bands of ages under inputs instead.")
        impossible = (age < 0) | (age > OLDEST_STATED_AGE)
        self.metadata.exclude("ages that cannot be right, such as 999", impossible)
        return np.where(impossible, np.nan, age)


def _with_rows(files: ExtractFiles, entry: SubjectsEntry) -> Table:
    table = files.table(entry)
    if not len(table):
        raise MlrlError(f"{entry.file} has a header and no rows, so there are no {files.name_of(entry)}.")
    return table


def _is_dated(visits: Section, files: ExtractFiles) -> bool:
    """Refuses visits whose dates seem to have been overlooked, as they would be put in the order of their ids."""
    missing = [role for role in VISIT_DATES if role not in visits]
    remedy = f"In the layout, name its heading under visits, as in columns: {{{' '.join(missing[:1])}: HEADING}}."
    if len(missing) == 1:
        raise MlrlError(
            f"{visits.entry.file} has no column {missing[0]}. Its other columns are: {', '.join(visits.table.unused)}. "
            f"{remedy} If each visit lasts a day, admitted and discharged may name the same one."
        )
    if missing and not visits.entry.columns.keys() & set(VISIT_DATES):
        rows = files.first_rows(visits.entry)
        if dated := [
            heading for heading in rows.unused if heading in visits.table.unused and looks_like_dates(rows[heading])
        ]:
            raise MlrlError(
                f"{visits.entry.file} has no column admitted or discharged, but has dates under {', '.join(dated)}. "
                f"{remedy} To read the visits without dates, write admitted: null."
            )
    return not missing
