"""ICD rules: one token for every spelling of a code, the version, the level of detail, and the ICD-10 to ICD-9 map."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mlrl.arrays import Array, offsets_of, ranges
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK, Column
from mlrl.sources.records import Codes, Facts
from mlrl.sources.settings import CodeLevel, SourceSettings
from mlrl.sources.tokens import UNREADABLE_CODE, plain_codes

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
ZEROS_LOST = (
    "has lost its leading zeros, as happens when codes are stored as numbers, so 414 may also be 041.4. Export the "
    "codes as text. If only the dotted codes are finer than their category, set data.pad_codes=true."
)


def diagnosis_codes(visit: Array, code: Column, version: Column, settings: SourceSettings, facts: Facts) -> Codes:
    """The tokens of some ICD codes. `version` holds 9 or 10, and may be blank where the code or its visit tells."""
    facts.exclude("diagnoses rows with a blank code", ~code.filled)
    visit, version = visit[code.filled], version[code.filled]
    code = _with_leading_zeros(code[code.filled].map(_respelled), settings, facts)
    spellings = code.values.to_pylist()
    fits = {number: _fitting(code, shape) for number, shape in SHAPES.items()}
    valid = fits[9] | fits[10]
    if np.count_nonzero(valid) < len(valid) / 2:
        code.refuse(~valid, "is no ICD code. Give one code to a cell; for other systems set data.icd_version=other.")
    code.check(~valid & code.matches(r"^[A-Z]?\d[\w.]+\W+\w"), "is more than a code. Give one code to a cell.")
    code.check(~valid & code.matches(r"^\d"), "is no ICD code. Mend or remove it.")
    facts.exclude("diagnoses rows whose code is no ICD code", ~valid)
    icd10 = _is_icd10(visit, code, version, fits, settings, facts)

    mapping = read_equivalences(settings.icd_map) if settings.icd_map else {}
    if mapping:
        facts.icd10_mapped = True
        mapped = code.spread([text.replace(".", "") in mapping for text in spellings], False)
        facts.note("ICD-10 rows mapped to ICD-9", valid & icd10 & mapped)
        facts.note("ICD-10 rows with no ICD-9 equivalent, kept as ICD-10", valid & icd10 & ~mapped)
    # Each distinct code, under each version, gives one token, or through the map several.
    targets = [
        _diagnosis_tokens(text.replace(".", ""), number, settings.code_level, mapping)
        for text in spellings
        for number in (9, 10)
    ]
    targets.append([UNREADABLE_CODE])
    counts = np.array([len(tokens) for tokens in targets], np.int64)
    keys = np.where(valid, 2 * code.rows + icd10, len(targets) - 1)
    tokens = Column.of(
        [token for tokens in targets for token in tokens], ranges(offsets_of(counts)[keys], counts[keys])
    )
    return plain_codes(np.repeat(visit, counts[keys]), tokens)


def procedure_codes(visit: Array, code: Column, level: CodeLevel) -> Codes:
    return plain_codes(visit, code.map(lambda text: procedure_token(text, level)))


def diagnosis_token(code: str, version: int, level: CodeLevel) -> str:
    category = 4 if version == 9 and code.startswith("E") else 3
    return f"icd{version}:{code[: {'category': category, 'first3': 3, 'full': None}[level]]}"


def procedure_token(code: str, level: CodeLevel, version: int | None = None) -> str:
    """With no version, the length tells: whole ICD-10 procedure codes have seven characters, ICD-9's at most four."""
    code = code.replace(".", "").upper()
    system, category = ("icd10pcs", 3) if version == 10 or len(code) > 4 else ("icd9proc", 2)
    return f"{system}:{code if level == 'full' else code[:category]}"


def token_names(entries: Iterable[tuple[str, str | None, str | None]]) -> dict[str, str]:
    """Names from (token, code, title) entries. A finer code's title would mislead, so only a token's own is taken."""
    return {token: title for token, code, title in entries if title and token.endswith(f":{code}")}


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
            mapping[row[0]].append(row[1])
    return dict(mapping)


def _diagnosis_tokens(code: str, version: int, level: CodeLevel, mapping: dict[str, list[str]]) -> list[str]:
    if version == 10 and code in mapping:
        return [diagnosis_token(target, 9, level) for target in mapping[code]]
    return [diagnosis_token(code, version, level)]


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


def _with_leading_zeros(code: Column, settings: SourceSettings, facts: Facts) -> Column:
    """38 is category 038 where finer codes have a dot. Where they may lack one, it could also be 003.8."""
    dotted = settings.conventions.dotted_codes or bool(code.matches(r"^\d+\.\d*[1-9]").any())
    dotted = dotted and not code.matches(r"^\d{4,}$").any()
    facts.observe(dotted_codes=dotted)
    if not (dotted or settings.pad_codes):
        code.check(code.matches(r"^\d\d?$"), ZEROS_LOST)
    code.check(code.matches(r"^\d{4,}\.0$"), ZEROS_LOST)
    return code.map(lambda text: re.sub(r"^\d\d?(?=\.|$)", lambda digits: digits[0].zfill(3), text))


def _is_icd10(
    visit: Array, code: Column, version: Column, fits: dict[int, Array], settings: SourceSettings, facts: Facts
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
    facts.observe(icd_version=usual)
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
