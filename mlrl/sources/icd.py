"""Reading ICD codes: one spelling for each, and its version."""

import re

import numpy as np

from mlrl.arrays import Array
from mlrl.sources.codes import UNREADABLE_CODE, Codes, plain_codes, rows_of
from mlrl.sources.column import BLANK, Column
from mlrl.sources.records import Metadata
from mlrl.sources.source import Source

SHAPES = {
    9: re.compile(r"\d{3}(\.?\d{1,2})?|V\d\d(\.?\d{1,2})?|E\d{3}(\.?\d)?", re.ASCII),
    10: re.compile(r"[A-Z]\d[0-9A-Z](\.?[0-9A-Z]{1,4})?|QA\d(\.?[0-9A-Z]{1,4})?", re.ASCII),
}
NO_ICD9_CATEGORY = r"^E(0[4-9]|[1-7])"  # ICD-9 leaves E031 to E799 unused, so E119 is ICD-10's E11.9
# National editions of ICD-10 write these around or into a code, and none of them changes which code it is.
MARKS = [
    (r"^[†‡*+!]+ ?|[†‡*+!]+(?= [A-Z]{1,2}$)| ?[†‡*+!]+$", ""),  # cause, manifestation, further information
    (r"^([A-Z]\d[\w.]+) ([ADGVZ][LRB]?|[LRB])$", r"\1"),  # the same as letters; certainty and side
    (r"^D(?=[A-Z]\d\d)", ""),  # Denmark's prefix
    (r"^([A-Z]\d\d\.?\d?)\+(?=\d)", r"\1X"),  # France's filler before a further digit
    (r"^([A-Z]\d\d)\.?X+$", r"\1"),  # fillers up to a fixed length
    (r"[-.]+$", ""),
]
ONE_CODE = "Give one code to a cell, or in a layout name their separator."
ZEROS_LOST = (
    "has lost its leading zeros, as happens when codes are stored as numbers, so 414 may also be 041.4. Export the "
    "codes as text. If only the dotted codes are finer than their category, set data.pad_codes=true."
)


def diagnosis_codes(visit: Array, code: Column, version: Column, settings: Source, metadata: Metadata) -> Codes:
    """ICD codes in full, as in icd9:4280. `version` holds 9 or 10, or nothing where the code or its visit tells.

    Each has its row in `code` as its `visit`, for `Codes.owned_by`.
    """
    metadata.exclude("diagnoses rows with a blank code", ~code.filled)
    row, visit, version = rows_of(code)[code.filled], visit[code.filled], version[code.filled]
    code = _with_leading_zeros(code[code.filled].map(_respelled), settings, metadata)
    fits = {number: _fitting(code, shape) for number, shape in SHAPES.items()}
    valid = fits[9] | fits[10]
    if np.count_nonzero(valid) < len(valid) / 2:
        code.refuse(~valid, f"is no ICD code. {ONE_CODE} For other systems, set data.icd_version=other.")
    code.check(~valid & code.matches(r"^[A-Z]?\d[\w.]+\W+\w"), "is more than a code. " + ONE_CODE)
    code.check(~valid & code.matches(r"^\d"), "is no ICD code. Mend or remove it.")
    metadata.exclude("diagnoses rows whose code is no ICD code", ~valid)
    icd10 = _is_icd10(visit, code, version, fits, settings, metadata)
    # Each distinct spelling has an entry under either version, and the last entry stands for what is no code.
    entries = [diagnosis_code(text, number) for text in code.values.to_pylist() for number in (9, 10)]
    rows = np.where(valid, 2 * code.rows + icd10, len(entries))
    return plain_codes(row, Column.of([*entries, UNREADABLE_CODE], rows))


def procedure_codes(code: Column, version: int | None = None) -> Codes:
    return plain_codes(rows_of(code), code.map(lambda text: procedure_code(text, version)))


def diagnosis_code(text: str, version: int) -> str:
    return f"icd{version}:{text.replace('.', '')}"


def procedure_code(text: str, version: int | None = None) -> str:
    """With no version, the length tells: whole ICD-10 procedure codes have seven characters, ICD-9's at most four."""
    text = text.replace(".", "").upper()
    system = "icd10pcs" if version == 10 or len(text) > 4 else "icd9proc"
    return f"{system}:{text}"


def _fitting(code: Column, shape: re.Pattern[str]) -> Array:
    return code.spread([bool(shape.fullmatch(text)) for text in code.values.to_pylist()], False)


def _respelled(code: str) -> str:
    """Upper case, a point for a decimal comma, and no national marks."""
    code = code.upper()
    if re.fullmatch(r"\d+(\.\d+)?", code):  # most ICD-9 codes, which have nothing to mend
        return code
    code = re.sub(r"^(\w{1,4}),(\d{1,2})$", r"\1.\2", code)
    for pattern, replacement in MARKS:
        code = re.sub(pattern, replacement, code)
    return code


def _with_leading_zeros(code: Column, settings: Source, metadata: Metadata) -> Column:
    """38 is category 038 where finer codes have a dot. Where they may lack one, it could also be 003.8."""
    dotted = settings.conventions.dotted_codes or bool(code.matches(r"^\d+\.\d*[1-9]").any())
    dotted = dotted and not code.matches(r"^\d{4,}$").any()
    metadata.observe(dotted_codes=dotted)
    if not (dotted or settings.pad_codes):
        code.check(code.matches(r"^\d\d?$"), ZEROS_LOST)
    code.check(code.matches(r"^\d{4,}\.0$"), ZEROS_LOST)
    return code.map(lambda text: re.sub(r"^\d\d?(?=\.|$)", lambda digits: digits[0].zfill(3), text))


def _is_icd10(
    visit: Array, code: Column, version: Column, fits: dict[int, Array], settings: Source, metadata: Metadata
) -> Array:
    """By a code's stated version or its shape. One that fits both follows data of one version, else its own visit."""
    says9, says10 = (version.matches(rf"^(icd)?[-_ ]?0?{number}([.,]0|[-_ ]?cm)?$") for number in (9, 10))
    version.check(version.filled & ~says9 & ~says10, "is no ICD version. Use 9 or 10.")
    code.check(says9 & fits[10] & ~fits[9], "is marked as ICD-9 but is an ICD-10 code. Mend the version.")
    code.check(says10 & fits[9] & ~fits[10], "is marked as ICD-10 but is an ICD-9 code. Mend the version.")
    could_be9 = fits[9] & ~says10 & (says9 | ~code.matches(NO_ICD9_CATEGORY))
    could_be10 = fits[10] & ~says9
    is9, is10 = could_be9 & ~could_be10, could_be10 & ~could_be9
    usual = settings.conventions.icd_version
    if is9.any() or is10.any():
        usual = None if is9.any() and is10.any() else 10 if is10.any() else 9
    metadata.observe(icd_version=usual)
    doubtful = could_be9 & could_be10
    if usual or not doubtful.any():
        return is10 | (doubtful & (usual == 10))
    beside9, beside10 = (np.isin(visit, visit[certain & (visit != BLANK)]) for certain in (is9, is10))
    left_open = doubtful & (beside9 == beside10)
    if settings.conventions.icd_version:
        return is10 | np.where(left_open, settings.conventions.icd_version == 10, doubtful & beside10)
    code.check(
        left_open,
        "fits both ICD-9 and ICD-10, and the codes beside it do not tell which. Give its icd_version in a column, or "
        "set data.icd_version=9 or 10.",
    )
    return is10 | (doubtful & beside10)
