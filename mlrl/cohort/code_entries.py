"""The entries of a code set, from how users type them or keep them in a file."""

import csv
import io
import operator
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.code_levels import at_level
from mlrl.sources.codes import code_of, field_of
from mlrl.sources.features import FEATURE_OF_FIELD
from mlrl.sources.lab_results import SYNONYMS, plain_unit
from mlrl.sources.measurements import FIELD
from mlrl.sources.settings import Feature

COMPARISONS: dict[str, Callable[[Array, np.float32], Array]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}
BOUNDED = re.compile(
    r"(?P<name>[^<>=]+?) ?(?P<comparison>[<>]=?|=) ?(?P<bound>[-+]?\d*\.?\d+(?:e[-+]?\d+)?)"
    r"(?P<unit> [^<>=]+|[^\d.,<>= ][^<>=]*)?"
)
SPELLINGS = {"icd9cm": "icd9", "icd10cm": "icd10", "measurements": FIELD, "drugs": "drug", "procedures": "procedure"}
# How a code of each system can begin.
ICD_STARTS = {
    "icd9": r"\d{1,5}|V\d{0,4}|E\d{0,4}",
    "icd10": r"[A-Z](\d[0-9A-Z]{0,5})?|QA[0-9A-Z]{0,5}",
    "icd9proc": r"\d{1,4}",
    "icd10pcs": r"[0-9A-Z]{1,7}",
}
KNOWN_START = rf"(icd[-\w ]{{1,8}}|{'|'.join([*FEATURE_OF_FIELD, *SPELLINGS, FIELD])}) ?:"
LIKE_AN_ENTRY = r"[\w ]+(:\S|[<>=≥≤]+ ?\d)|((?i:icd)\S* )?\w?\d[\w.-]*$"
KEPT_COMMA, LAST_CHARACTER = "\x1f", "\U0010ffff"
EXAMPLE = "as in [icd9:428,icd10:I60-I64,drug:metformin,measurement:hba1c>=6.5]"


@dataclass(frozen=True)
class Entry:
    """One line of a code set. It matches the codes that begin with anything from `first` to `last`."""

    first: str
    last: str
    is_whole: bool = False  # so that nothing may follow
    comparison: str | None = None
    bound: float = 0.0
    unit: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError with what is wrong."""
        plain = " ".join(unicodedata.normalize("NFKC", text).replace("≥", ">=").replace("≤", "<=").lower().split())
        system, colon, code = (part.strip() for part in plain.partition(":"))
        if system.startswith("icd"):
            system = re.sub(r"[-_ ]", "", system)
        system = SPELLINGS.get(system, system)
        bounded = BOUNDED.fullmatch(code if colon else plain)
        if bounded and (system == FIELD or not colon):
            name = code_of(FIELD, bounded["name"]) if colon else field_of(bounded["name"])
            unit = plain_unit((bounded["unit"] or "").strip(" []"))
            return cls(name, name, True, bounded["comparison"], float(bounded["bound"]), unit)
        if not (system and code.rstrip("*")):
            raise ValueError(f"{text!r} needs its system and a code, {EXAMPLE}")
        if system in ICD_STARTS:
            first, last = _icd_range(system, code, text)
            return cls(f"{system}:{first}", f"{system}:{last}")
        if system == FIELD and re.search("[<>]", code):
            raise ValueError(f"{text!r} needs one number after its sign, with a decimal point, {EXAMPLE}")
        if system == FIELD and "=" in code:
            test, _, result = (part.strip() for part in code.partition("="))
            code = f"{test} = {SYNONYMS.get(result, result)}"
        name = code_of(field_of(system), code.rstrip("*"))
        # Concept 2018 is no parent of concept 201826. Only a user's own diagnosis codes may be digits with a hierarchy.
        return cls(name, name, is_whole=code.isdecimal() and system != "code")

    @property
    def system(self) -> str:
        return self.first.partition(":")[0]

    @property
    def features(self) -> tuple[Feature, ...]:
        """Those that its events may be among."""
        if self.system == FIELD:
            return ("measurements",)
        return (FEATURE_OF_FIELD[self.system],) if self.system in FEATURE_OF_FIELD else ("demographics", "encounter")

    def among(self, ordered: Array) -> slice:
        """Where its codes lie in these, which are in text order."""
        after = self.last + LAST_CHARACTER
        if self.is_whole:  # " >" sorts just after " =", with which a test's results in words go on
            after = self.last + ("\0" if self.comparison else " >")
        return slice(*np.searchsorted(ordered, np.array([self.first, after], object)))


def _icd_range(system: str, code: str, text: str) -> tuple[str, str]:
    """The two ends, which are the same for a single code. A wildcard, as in I50.x, says no more than the prefix."""
    ends = [end.strip().removeprefix(f"{system}:") for end in re.split("[-\u2013\u2014]", code.rstrip("-"))]
    ends = [re.sub(r"(\.x+|[*%]+)$" if system != "icd9" else r"[x*%]+$", "", end).upper() for end in ends]
    if system == "icd9":  # 38.9 is 038.9
        ends = [re.sub(r"^\d\d?(?=\.\d)", lambda digits: digits[0].zfill(3), end) for end in ends]
    ends = [end.replace(".", "") for end in ends]
    if len(ends) > 2 or not all(re.fullmatch(ICD_STARTS[system], end, re.ASCII) for end in ends):
        raise ValueError(f"{text!r} is no {system} code, nor a range of two whole ones, {EXAMPLE}")
    first, last = ends[0], ends[-1]
    if system == "icd9" and first != last and any(re.fullmatch(r"\d\d?", end) for end in ends):
        raise ValueError(f"the ends of {text!r} need three digits or more, as in icd9:001-139")
    if first[: len(last)] > last:
        raise ValueError(f"the range {text!r} ends before it begins")
    if first != last:  # so that a range from I10.0 has the code I10 too
        category = at_level(f"{system}:{first}", "category").partition(":")[2]
        first = category + first.removeprefix(category).rstrip("0")
    return first, last


def entries_of(given: Any) -> tuple[str, ...]:
    """The entries in a list, in one entry, or in the file that is named. Each is checked."""
    if isinstance(given, str | Path) and (":" not in str(given) or Path(given).drive or str(given).startswith("/")):
        given = [given] if re.search("[<>=≥≤]", str(given)) else _entries_in(Path(given).expanduser())
    listed = [given] if isinstance(given, str | int | float | dict) else given or []
    texts = list(map(_as_text, listed))
    for text in texts:
        Entry.parse(text)
    return tuple(dict.fromkeys(texts))


def _as_text(entry: Any) -> str:
    """To YAML, an entry with a space after its colon is a mapping. A number in one may have lost digits."""
    if not isinstance(entry, dict):
        return str(entry).strip()
    if len(entry) != 1 or not all(isinstance(code, str) for code in entry.values()):
        raise ValueError(f"{entry} is no entry. Put no space after its colon, {EXAMPLE}")
    return ":".join(*entry.items())


def _entries_in(path: Path) -> list[str]:
    """Every cell of a file that holds nothing else. Otherwise the column of the first entry, from there on."""
    if not path.is_file():
        raise ValueError(f"there is no such file. Give one with an entry to a line, or a list, {EXAMPLE}")
    try:
        text = re.sub(r"(?m)^\s*#.*|[ \t]# +[^<>=≥≤ ].*", "", path.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise ValueError("it is not UTF-8 text. Save it as such, with an entry to a line") from None
    if cut := re.search(r"\w+ ?[<>=≥≤]+ ?\d+,\d+", text):
        raise ValueError(f"{cut[0]!r} needs a decimal point")
    cells = csv.reader(io.StringIO(_with_commas(text)), skipinitialspace=True)
    rows = [[cell.replace(KEPT_COMMA, ",").strip() for cell in row] for row in cells if any(map(str.strip, row))]
    if rows and all(_names_a_system(cell) for row in rows for cell in row if cell):
        return [cell for row in rows for cell in row if cell]
    for start, row in enumerate(rows):
        columns = [column for column, cell in enumerate(row) if _names_a_system(cell)]
        if columns or re.match(LIKE_AN_ENTRY, row[0]):
            column = min(columns, default=0)
            others = (cell for row in rows[start:] for cell in row[:column] + row[column + 1 :])
            beside = list(filter(_names_a_system, others))
            if beside:
                raise ValueError(f"it has codes in a second column, such as {beside[0]}. Keep those that count in one")
            return [row[column] for row in rows[start:] if any(row[column : column + 1])]
    raise ValueError(f"it has no entry, {EXAMPLE}")


def _names_a_system(cell: str) -> bool:
    return bool(re.match(KNOWN_START, cell, re.IGNORECASE))


def _with_commas(text: str) -> str:
    """With a comma between any two cells, and KEPT_COMMA for one in a name, as in `calcium, total`."""
    lines = (
        line
        if re.match(r"\W*icd", line, re.IGNORECASE)
        else re.sub(rf'(?i)(?<!["\d]),(?= +(?!"|{KNOWN_START})\S)', KEPT_COMMA, line)
        for line in text.splitlines()
    )
    return re.sub("[;\t|]", ",", "\n".join(lines))
