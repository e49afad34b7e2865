"""OMOP's concept table. It can have ten million rows, so only those that the data uses are held."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlrl.arrays import Array, with_spare
from mlrl.errors import MlrlError
from mlrl.sources import icd
from mlrl.sources.codes import Codes
from mlrl.sources.column import BLANK, Column
from mlrl.sources.folders import find_table
from mlrl.sources.records import Metadata, Records
from mlrl.sources.scan import scan
from mlrl.sources.source import Source

ICD_VERSIONS = {"ICD9CM": "9", "ICD10CM": "10", "ICD10": "10"}
COLUMNS = ["concept_id", "concept_name", "vocabulary_id", "concept_code"]
# The ids in a token such as condition:316139, measurement:3016723 [8840] or measurement:3005033 = concept 4069590.
CONCEPT_IN_TOKEN = re.compile(r"(?<=[:\[ ])-?\d+(?=$|[ \]])")


def concepts(column: Column) -> Column:
    """Concept 0 means that none matched."""
    return column.ids(optional=True).map(lambda concept: None if concept == "0" else concept)


@dataclass(frozen=True)
class ConceptTable:
    folder: Path
    encoding: str

    def names(self, records: Records) -> dict[str, str]:
        """By token. A measurement's has the names of its test, and of its unit or its answer."""
        if not find_table(self.folder, "concept"):
            return {}
        tokens = [*records.events.code.values.to_pylist(), *records.measurements.tokens]
        ids = {token: CONCEPT_IN_TOKEN.findall(token) for token in tokens if not token.startswith("icd")}
        distinct = pa.array({concept for found in ids.values() for concept in found}, pa.string())
        title = dict(zip(distinct.to_pylist(), self._look_up(distinct)["concept_name"].text().to_pylist(), strict=True))
        return {
            token: CONCEPT_IN_TOKEN.sub(lambda id: title[id[0]] or id[0], token.replace("= concept", "=")).partition(
                ":"
            )[2]
            for token, found in ids.items()
            if found and title[found[0]]
        }

    def icd_codes(self, visit: Array, concept: Column, settings: Source, metadata: Metadata) -> Codes:
        """As `icd.diagnosis_codes`, for source concepts."""
        if not find_table(self.folder, "concept"):
            raise MlrlError(
                f"data.codes=icd needs the concept table, which {self.folder} lacks. Use data.codes=standard."
            )
        found = self._look_up(concept.values)
        code, title, version = (
            found["concept_code"],
            found["concept_name"],
            found["vocabulary_id"].map(ICD_VERSIONS.get),
        )
        entries = zip(*(column.text().to_pylist() for column in (code, version, title)), strict=True)
        metadata.names |= {
            icd.diagnosis_code(text, int(number)): name for text, number, name in entries if text and number and name
        }
        is_icd = version.filled[concept.rows]
        metadata.exclude("diagnoses rows whose source concept is no ICD code", ~is_icd)
        rows = np.flatnonzero(is_icd)
        used = concept.rows[rows]
        codes = icd.diagnosis_codes(visit[rows], code[used], version[used], settings, metadata)
        return replace(codes, visit=rows[codes.visit])

    def _look_up(self, ids: pa.StringArray) -> dict[str, Column]:
        """The table's columns, with a row for each of the ids."""
        table = scan(
            find_table(self.folder, "concept"),
            COLUMNS,
            encoding=self.encoding,
            bare_tabs=True,
            keep=lambda cells: cells["concept_id"].positions_in(ids) != BLANK,
        )
        row = Column.of(ids).positions_in(table["concept_id"].text())
        return {name: replace(table[name], rows=with_spare(table[name].rows, BLANK)[row]) for name in COLUMNS}
