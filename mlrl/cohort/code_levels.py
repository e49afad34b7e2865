"""From a source's full ICD codes to those that a model reads: mapped to ICD-9 if asked, and cut to a level."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from mlrl.arrays import offsets_of, ranges
from mlrl.errors import MlrlError
from mlrl.sources.column import Column
from mlrl.sources.icd import SHAPES
from mlrl.sources.records import Events, Metadata
from mlrl.sources.settings import CodeLevel

CATEGORY_LENGTHS = {"icd9": 3, "icd10": 3, "icd9proc": 2, "icd10pcs": 3}


def at_level(code: str, level: CodeLevel) -> str:
    """icd9:4280 is icd9:428 as a category. What is no ICD code stays as it is."""
    system, _, digits = code.partition(":")
    is_icd = system in CATEGORY_LENGTHS and digits == digits.upper()  # the values of users' columns are in lower case
    if level == "full" or not is_icd:
        return code
    is_external_cause = system == "icd9" and digits.startswith("E")
    length = 4 if is_external_cause and level == "category" else CATEGORY_LENGTHS[system]
    return f"{system}:{digits[:length]}"


def mapped_to_icd9(events: Events, icd_map: Path, tally: Metadata) -> Events:
    """Each ICD-10 diagnosis gives way to an event for each of its equivalents. One that has none stays."""
    if not events.code.matches("^icd(9|10):").any():
        raise MlrlError("data.icd_map is set, but no ICD diagnoses are read from this data. Leave it out.")
    equivalents, codes = read_equivalences(icd_map), events.code.values.to_pylist()
    is_mapped = events.code.among(list(equivalents))
    tally.note("ICD-10 rows mapped to ICD-9", is_mapped)
    tally.note("ICD-10 rows with no ICD-9 equivalent, kept as ICD-10", events.code.matches("^icd10:") & ~is_mapped)

    targets = [equivalents.get(code, [code]) for code in codes]
    targets_per_code = np.array([len(found) for found in targets])
    first_target, target_count = offsets_of(targets_per_code)[events.code.rows], targets_per_code[events.code.rows]
    mapped = Column.of([target for found in targets for target in found], ranges(first_target, target_count))
    return replace(events.take(np.repeat(np.arange(len(events)), target_count)), code=mapped)


def read_equivalences(path: Path) -> dict[str, list[str]]:
    """A CMS General Equivalence Mapping from ICD-10-CM to ICD-9-CM, with every target of each code."""
    try:
        rows = [line.split() for line in path.read_text(encoding="utf-8-sig").upper().splitlines() if line.strip()]
    except (OSError, UnicodeError) as error:
        raise MlrlError(f"Cannot read data.icd_map={path}: {error}") from None
    mapping = defaultdict(list)
    for row in rows or [[]]:
        if len(row) != 3 or not SHAPES[10].fullmatch(row[0]) or not (SHAPES[9].fullmatch(row[1]) or row[1] == "NODX"):
            raise MlrlError(
                f"data.icd_map={path} has the line {' '.join(row)[:60]!r}. Expected an ICD-10 code, an ICD-9 code "
                "and flags, separated by spaces, as in CMS's 2018_I10gem.txt."
            )
        if row[1] != "NODX":
            mapping[f"icd10:{row[0]}"].append(f"icd9:{row[1]}")
    return dict(mapping)
