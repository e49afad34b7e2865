"""One table of the user's: a row per code, or a row per visit with several code columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mlrl.config import FEATURE_LISTS
from mlrl.registry import SOURCES
from mlrl.sources.column import Column
from mlrl.sources.extract import read_extract
from mlrl.sources.extract_files import ExtractFiles
from mlrl.sources.layout import HAVE_VALUES, Layout, VisitsEntry
from mlrl.sources.records import Metadata, Records
from mlrl.sources.scan import Table
from mlrl.sources.settings import Conventions
from mlrl.sources.table_columns import OPTIONAL, REQUIRED, TableColumns, scan_columns

FILE = "the table"


@SOURCES.register("table")
class TableSource(TableColumns):
    def read(self, frame: pd.DataFrame | None = None) -> Records:
        """The records in `frame`, or else in the file at data.path."""
        source = self.existing_path() if frame is None else frame
        table, code_headings = scan_columns(self, source)
        results = self.conventions.result_columns
        if results is None:
            results = [heading for heading in self.headings("labs") if _holds_results(table[heading])]
        metadata = Metadata()
        metadata.observe(result_columns=results)
        files = ExtractFiles(self._layout(table, code_headings, results), lambda _: source, self.encoding)
        files.scanned[FILE] = table
        return read_extract(files, self, metadata)

    def features_as_read(self, conventions: Conventions) -> Sequence[str]:
        """Columns of results that are listed under labs are measurements."""
        results = set(conventions.result_columns or []) & set(self.headings("labs"))
        if not results or "labs" not in self.features or self.conventions.result_columns is not None:
            return self.features
        has_names = bool(set(self.headings("labs")) - results)
        return [*(feature for feature in self.features if feature != "labs" or has_names), "measurements"]

    def _layout(self, table: Table, code_headings: list[str], results: list[str]) -> Layout:
        """A layout in which every entry has the one file."""
        listed = {feature: self.headings(feature) for feature in FEATURE_LISTS}
        listed["measurements"] = [*listed["measurements"], *(name for name in listed["labs"] if name in results)]
        listed["labs"] = [name for name in listed["labs"] if name not in results]
        events = [
            {"feature": "diagnoses", "columns": {"code": code_headings, "icd_version": self.heading("icd_version")}}
        ]
        for feature, headings in listed.items():
            if headings:
                present = [heading for heading in dict.fromkeys(headings) if heading in table] or headings
                events.append({"feature": feature, "columns": {"value" if feature in HAVE_VALUES else "code": present}})
        roles = {role: self.heading(role) if role in REQUIRED + OPTIONAL else "" for role in VisitsEntry.roles}
        visits = {
            "file": FILE,
            "columns": {role: heading if heading in table else None for role, heading in roles.items()},
            "inputs_at_admission": [heading for heading in self.headings("inputs_at_admission") if heading in table],
            "groups": self.headings("groups"),
            "categories": self.headings("categories"),
        }
        return Layout.of({"visits": visits, "events": [{"file": FILE, **entry} for entry in events]}, "data.columns")


def _holds_results(column: Column) -> bool:
    """As opposed to names of tests, among which long numbers are common."""
    results = column.matches(r"^[<>]?=? ?-?\d*[.,]\d+$") | column.matches(r"^[<>]?=? ?-?(0|[1-9]\d{0,2})$")
    return bool(np.count_nonzero(results) > np.count_nonzero(column.filled) / 2)
