"""Code sets: the lists of codes, ranges and bounds that define an outcome or a rule."""

import csv
import io
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator

from mlrl.arrays import Array, mask_of
from mlrl.errors import MlrlError
from mlrl.sources.codes import code_of, field_of
from mlrl.sources.column import Column
from mlrl.sources.features import FEATURE_OF_FIELD
from mlrl.sources.lab_results import SYNONYMS, plain_unit
from mlrl.sources.measurements import FIELD
from mlrl.sources.records import Records
from mlrl.sources.rows import Events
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
KEPT_COMMA = "\x1f"
REVISIONS = (("icd9", "icd10"), ("icd9proc", "icd10pcs"))
EXAMPLE = "as in [icd9:428,icd10:I60-I64,drug:metformin,measurement:hba1c>=6.5]"
MOST_NAMED = 12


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
        system = SPELLINGS.get(squeezed := re.sub(r"[-_ ]", "", system), squeezed if squeezed in ICD_STARTS else system)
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
        # The words of a result follow a space, which sorts before the character that ends a whole code here.
        after = self.last + ("\0" if self.comparison else " >" if self.is_whole else "\U0010ffff")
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
    """Of each row, the cells that name a system, or else its first. Comments and headings are passed over."""
    if not path.is_file():
        raise ValueError(f"there is no such file. Give one with an entry to a line, or a list, {EXAMPLE}")
    try:
        text = re.sub(r"(?m)^\s*#.*|[ \t]# +[^\W\d].*", "", path.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise ValueError("it is not UTF-8 text. Save it as such, with an entry to a line") from None
    if cut := re.search(r"\w+ ?[<>=≥≤]+ ?\d+,\d+", text):
        raise ValueError(f"{cut[0]!r} needs a decimal point")
    entries: list[str] = []
    for row in csv.reader(io.StringIO(_with_commas(text)), skipinitialspace=True):
        cells = [cell.replace(KEPT_COMMA, ",").strip() for cell in row if cell.strip()]
        named = [cell for cell in cells if re.match(KNOWN_START, cell, re.IGNORECASE)]
        is_heading = not entries and not any(re.match(LIKE_AN_ENTRY, cell) for cell in cells[:1])
        entries += named or ([] if is_heading else cells[:1])
    if not entries:
        raise ValueError(f"it has no entry, {EXAMPLE}")
    return entries


def _with_commas(text: str) -> str:
    """With a comma between any two cells, and KEPT_COMMA for one in a name, as in `calcium, total`."""
    lines = (
        line
        if re.match(r"\W*icd", line, re.IGNORECASE)
        else re.sub(rf'(?i)(?<!"),(?= +(?!"|{KNOWN_START})\S)', KEPT_COMMA, line)
        for line in text.splitlines()
    )
    return re.sub("[;\t|]", ",", "\n".join(lines))


READING = BeforeValidator(entries_of)
CodeSet = Annotated[tuple[str, ...], READING]


def keys_in(task: type[BaseModel]) -> list[str]:
    """A task's keys that hold a code set."""
    return [key for key, field in task.model_fields.items() if READING in field.metadata]


def features_of(entries: Iterable[str]) -> list[Feature]:
    return list(dict.fromkeys(feature for entry in entries for feature in Entry.parse(entry).features))


def in_words(entries: Sequence[str], last_word: str = "or") -> str:
    """As in `a, b or c`. Of a long list it names the first few."""
    named = [*entries[:MOST_NAMED], f"{len(entries) - MOST_NAMED:,} more"] if len(entries) > MOST_NAMED + 1 else entries
    return f" {last_word} ".join(filter(None, [", ".join(named[:-1]), named[-1]]))


def events_in(entries: Sequence[str], records: Records) -> Events:
    """The events and results that one of the entries matches, by their full codes as the source has them."""
    events, measurements = records.events, records.measurements
    parsed = [Entry.parse(entry) for entry in entries]
    tests = [entry for entry in parsed if entry.system == FIELD]
    found = [_matching([entry for entry in parsed if entry.system != FIELD], events)]
    if tests:
        _check_units(tests, measurements.codes, measurements.units)
        found += [_matching(tests, part) for part in measurements.unpacked(_has_code(tests, measurements.codes))]
    return Events.concatenate(found)


def unmatched(entries: Sequence[str], records: Records) -> list[str]:
    """The entries whose code, test or field the records never have. One whose bound no value meets is matched."""
    events = records.events
    used = events.code.values.filter(mask_of(events.code.rows, len(events.code.values)))
    ordered = np.sort(np.array([*used.to_pylist(), *records.measurements.codes.values.to_pylist()], object))
    return [entry for entry in entries if not len(ordered[Entry.parse(entry).among(ordered)])]


def doubts(sets: Mapping[str, Sequence[str]], records: Records) -> list[str]:
    """Notes on the code sets, by key: what matches nothing, and what covers only one of the data's revisions of ICD."""
    notes = []
    for key, entries in sets.items():
        if missing := unmatched(entries, records):
            notes.append(f"In task.{key}, nothing in this data matches {in_words(missing)}.")
        for short in filter(None, (re.fullmatch(r"icd9:(\d\d?)", entry, re.IGNORECASE) for entry in entries)):
            notes.append(
                f"In task.{key}, {short[0]} is every code that begins with {short[1]}, not {short[1].zfill(3)}."
            )
        notes += _missed_revisions(key, entries, records)
    return notes


def absent_kinds(sets: Mapping[str, Sequence[str]], records: Records) -> list[str]:
    """Notes for scoring, where a few patients need not have each code: on whole features and revisions of ICD."""
    notes, read = [], set(records.metadata.features)
    for key, entries in sets.items():
        if missing := [entry for entry in entries if not read & {*Entry.parse(entry).features}]:
            notes.append(f"task.{key} cannot apply {in_words(missing)}, as this data has nothing of that kind.")
        notes += _missed_revisions(key, entries, records)
    return notes


def _missed_revisions(key: str, entries: Sequence[str], records: Records) -> list[str]:
    systems = {Entry.parse(entry).system for entry in entries}
    return [
        f"task.{key} has {has} entries but no {lacks} entry, so it misses this data's {lacks} codes."
        for pair in REVISIONS
        for has, lacks in (pair, pair[::-1])
        if has in systems and lacks not in systems and records.events.code.matches(f"^{lacks}:").any()
    ]


def nothing_matches(key: str, entries: Sequence[str], records: Records) -> str | None:
    """As a task's refusal, if no entry matches anything."""
    if not entries or len(unmatched(entries, records)) < len(entries):
        return None
    codes = [*records.events.code.values.to_pylist(), *records.measurements.codes.values.to_pylist()]
    examples = {code.partition(":")[0]: code for code in sorted(codes, reverse=True)}
    shown = [examples[system] for system in (*FEATURE_OF_FIELD, FIELD) if system in examples]
    remedy = f"; the codes that were read are like {in_words(shown, 'and')}" if shown else ""
    if "condition" in examples:
        remedy += ", and data.codes=icd reads OMOP's conditions as ICD"
    return f"finds nothing in this data for task.{key}, which has {in_words(entries, 'and')}{remedy}"


def _has_code(entries: list[Entry], code: Column) -> Array:
    """A mask of the rows, whatever their values."""
    values = np.array(code.values.to_pylist(), object)
    order, chosen = np.argsort(values), np.zeros(len(values), bool)
    ordered = values[order]
    for entry in entries:
        chosen[order[entry.among(ordered)]] = True
    return code.spread(chosen, False)


def _matching(entries: list[Entry], events: Events) -> Events:
    events = events.take(_has_code(entries, events.code))
    matches = _has_code([entry for entry in entries if not entry.comparison], events.code)
    for entry in entries:
        if entry.comparison:
            in_unit = events.unit.map(plain_unit).among([entry.unit]) if entry.unit else True
            in_bound = COMPARISONS[entry.comparison](events.value, np.float32(entry.bound))
            matches |= events.code.among([entry.first]) & in_unit & in_bound
    return events.take(matches)


def _check_units(entries: list[Entry], code: Column, unit: Column) -> None:
    """A bound means nothing until its unit is clear."""
    for entry in (entry for entry in entries if entry.comparison):
        is_own = code.among([entry.first])
        units = sorted(filter(None, unit[is_own].text().to_pylist()))
        stated = {other.unit for other in entries if other.first == entry.first}
        if is_own.any() and (not stated & {*units} if entry.unit else len(units) > 1):
            example = f"{entry.first}{entry.comparison}{entry.bound:g} {units[0] if units else ''}".strip()
            raise MlrlError(
                f"{entry.first} has a bound, and its results come in {in_words(units or ['no unit'], 'and')}. Give an "
                f"entry for each unit that is to count, as in '{example}'."
            )
