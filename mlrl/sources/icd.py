"""ICD rules: one token for every spelling of a code, the version, the level of detail, and the ICD-10 to ICD-9 map."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mlrl.arrays import Array, offsets_of, ranges
from mlrl.errors import MlrlError
from mlrl.sources.column import Column
from mlrl.sources.records import Codes, Facts
from mlrl.sources.settings import CodeLevel, SourceSettings
from mlrl.sources.tokens import plain_codes

SHAPES = {
    9: re.compile(r"\d{3}(\.?\d{1,2})?|V\d\d(\.?\d{1,2})?|E\d{3}(\.?\d)?", re.ASCII),
    10: re.compile(r"[A-Z]\d[0-9A-Z](\.?[0-9A-Z]{1,4})?|QA\d(\.?[0-9A-Z]{1,4})?", re.ASCII),
}
ZEROS_LOST = (
    "has lost its leading zeros, as happens when codes are stored as numbers, so 414 may also be 041.4. Export the "
    "codes as text. If only the dotted codes are finer than their category, set data.pad_codes=true."
)


def diagnosis_codes(visit: Array, code: Column, version: Column, settings: SourceSettings, facts: Facts) -> Codes:
    """`version` holds 9 or 10. Where it is blank throughout, the codes must fit just one version."""
    facts.exclude("diagnoses rows with a blank code", ~code.filled)
    visit, version = visit[code.filled], version[code.filled]
    code = _respelled(code[code.filled], settings.pad_codes)
    spellings = code.values.to_pylist()
    fits = {
        number: code.spread([bool(shape.fullmatch(text)) for text in spellings], False)
        for number, shape in SHAPES.items()
    }
    valid = fits[9] | fits[10]
    if valid.mean() < 0.5 if len(valid) else False:
        code.refuse(~valid, "is no ICD code. Give one code to a cell; for other systems set data.icd_version=other.")
    code.check(~valid & code.matches(r"^[A-Z]?\d[\w.]+\W+\w"), "is more than a code. Give one code to a cell.")
    code.check(~valid & code.matches(r"^\d"), "is no ICD code. Mend or remove it.")
    facts.exclude("diagnoses rows whose code is no ICD code", ~valid)
    icd10 = _is_icd10(code, version, fits)

    mapping = read_equivalences(settings.icd_map) if settings.icd_map else {}
    if mapping:
        mapped = code.spread([text.replace(".", "") in mapping for text in spellings], False)
        facts.note("ICD-10 rows mapped to ICD-9", valid & icd10 & mapped)
        facts.note("ICD-10 rows with no ICD-9 equivalent, kept as ICD-10", valid & icd10 & ~mapped)
    # Each distinct code, under each version, gives one token, or through the map several.
    targets = [
        _diagnosis_tokens(text.replace(".", ""), number, settings.code_level, mapping)
        for text in spellings
        for number in (9, 10)
    ]
    counts = np.array([len(tokens) for tokens in targets], np.int64)
    keys = (2 * code.rows + icd10)[valid]
    tokens = Column.of(
        [token for tokens in targets for token in tokens], ranges(offsets_of(counts)[keys], counts[keys])
    )
    return plain_codes(np.repeat(visit[valid], counts[keys]), tokens)


def procedure_codes(visit: Array, code: Column, level: CodeLevel) -> Codes:
    return plain_codes(visit, code.map(lambda text: procedure_token(text, level)))


def diagnosis_token(code: str, version: int, level: CodeLevel) -> str:
    category = 4 if version == 9 and code.startswith("E") else 3
    return f"icd{version}:{code[: {'category': category, 'first3': 3, 'full': None}[level]]}"


def procedure_token(code: str, level: CodeLevel) -> str:
    """ICD-10 procedure codes have seven characters and ICD-9's at most four."""
    code = code.replace(".", "").upper()
    system, category = ("icd10pcs", 3) if len(code) > 4 else ("icd9proc", 2)
    return f"{system}:{code if level == 'full' else code[:category]}"


def token_names(entries: Iterable[tuple[str, str | None, str | None]]) -> dict[str, str]:
    """Names from (token, code, title) entries. A category with no entry of its own is named after its first code."""
    names: dict[str, str] = {}
    for token, code, title in sorted((token, code, title) for token, code, title in entries if code and title):
        names.setdefault(token, title if token.endswith(f":{code}") else f"includes {code}: {title}")
    return names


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


def _respelled(code: Column, pad: bool) -> Column:
    """Upper case, a point for a decimal comma, and the leading zeros of codes that plainly lack them."""
    code = code.map(lambda text: re.sub(r"^(\w{1,4}),(\d{1,2})$", r"\1.\2", text.upper()).rstrip("."))
    short = code.matches(r"^\d\d?$")
    if short.any() and not pad and (code.matches(r"^\d{4,}$").any() or not code.matches(r"^\d+\.\d*[1-9]").any()):
        code.refuse(short, ZEROS_LOST)
    code.check(code.matches(r"^\d{4,}\.0$"), ZEROS_LOST)
    return code.map(lambda text: re.sub(r"^\d\d?(?=\.|$)", lambda digits: digits[0].zfill(3), text))


def _is_icd10(code: Column, version: Column, fits: dict[int, Array]) -> Array:
    only9, only10 = fits[9] & ~fits[10], fits[10] & ~fits[9]
    if version.filled.any():
        says9, says10 = (version.matches(rf"^(icd)?[-_ ]?0?{number}([.,]0|[-_ ]?cm)?$") for number in (9, 10))
        version.check(version.filled & ~says9 & ~says10, "is no ICD version. Use 9 or 10.")
        code.check(says9 & only10, "is marked as ICD-9 but is an ICD-10 code. Mend the version.")
        code.check(says10 & only9, "is marked as ICD-10 but is an ICD-9 code. Mend the version.")
        code.check(~version.filled & fits[9] & fits[10], "fits both ICD versions and its version is blank. Fill it in.")
        return says10 | only10
    if only9.any() and only10.any():
        rarer = min(only9, only10, key=np.count_nonzero)
        code.refuse(rarer, "is of another ICD version than most codes here. Add an icd_version column.")
    if not only9.any() and not only10.any():
        code.check(fits[9], "fits both ICD-9 and ICD-10, as do all the codes. Set data.icd_version=9 or 10.")
    return np.full(len(code), only10.any())
