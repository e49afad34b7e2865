"""From a CSV, TSV, gzip or Parquet file, or a frame, to Arrow batches of the wanted columns."""

import codecs
import csv
import re
import shutil
import sys
import unicodedata
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from mlrl.errors import EncodingError, MlrlError

SEPARATORS = ",;\t|"
HEADER_LINES, HEADINGS_SHOWN = 50, 60
BLOCK_BYTES, BATCH_ROWS = 1 << 22, 1 << 18
Spellings = str | tuple[str, ...]  # the names that a column may have, the preferred one first
Remedy = str | Mapping[str, str]  # what to say if a required column is missing, or that for each of them


@dataclass(frozen=True)
class Wanted:
    """The columns to read, each under the name that it gets and with the spellings that it may have."""

    required: Mapping[str, tuple[str, ...]]
    optional: Mapping[str, tuple[str, ...]]
    remedy: Remedy
    bare_tabs: bool  # whether quotes are plain text when the separator is a tab
    unused: dict[str, None] = field(default_factory=dict)  # the other headings met so far, in order

    def count_in(self, header: Iterable[str]) -> int:
        present = set(map(plain_heading, header))
        return sum(any(plain_heading(spelling) in present for spelling in names) for names in self.required.values())

    def locate(self, header: Sequence[str], origin: str) -> dict[str, int]:
        plain = [plain_heading(cell) for cell in header]
        positions = {}
        for name, spellings in {**self.optional, **self.required}.items():
            found = next((key for key in map(plain_heading, spellings) if key in plain), None)
            if found is None and name in self.required:
                remedy = self.remedy if isinstance(self.remedy, str) else self.remedy[name]
                raise MlrlError(
                    f"{origin} has no column {' or '.join(spellings)}. It has: {listed(header)}. {remedy}".strip()
                )
            if found is not None:
                if plain.count(found) > 1:
                    raise MlrlError(f"{origin} has more than one column called {name}. Keep only one.")
                positions[name] = plain.index(found)
        others = (cell.strip() for position, cell in enumerate(header) if position not in positions.values())
        self.unused.update(dict.fromkeys(filter(None, others)))
        return positions


def by_name(columns: Sequence[Spellings]) -> dict[str, tuple[str, ...]]:
    spellings = [(column,) if isinstance(column, str) else column for column in columns]
    return {names[0]: names for names in spellings}


def plain_heading(name: str) -> str:
    """The spelling under which two headings are the same."""
    composed = unicodedata.normalize("NFC", name)
    return re.sub(r"[\s_-]+", "_", composed.strip(' \t\xa0\ufeff"').casefold())


def listed(headings: Sequence[str]) -> str:
    more = " and more" if len(headings) > HEADINGS_SHOWN else ""
    return ", ".join(repr(heading[:30]) for heading in headings[:HEADINGS_SHOWN]) + more


def frame_batches(frame: pd.DataFrame, wanted: Wanted, origin: str) -> Generator[pa.RecordBatch]:
    """As `file_batches`. A named index counts as columns."""
    if indexed := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(indexed)
    positions = wanted.locate([str(label) for label in frame.columns], origin)
    for start in range(0, max(len(frame), 1), BATCH_ROWS):
        rows = frame.iloc[start : start + BATCH_ROWS]
        yield pa.record_batch({name: _as_arrow(rows.iloc[:, position]) for name, position in positions.items()})


def _as_arrow(series: pd.Series) -> pa.Array:
    try:
        cells = pa.array(series.array, from_pandas=True)
    except pa.ArrowInvalid, pa.ArrowTypeError:  # cells of mixed types
        cells = pa.array(series.astype("string"))
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def file_batches(path: Path, wanted: Wanted, encoding: str) -> Generator[pa.RecordBatch]:
    """The wanted columns that the file has. The first batch has no rows, so that even an empty file gives one."""
    if path.is_dir():
        raise MlrlError(f"{path} is a folder, where a file is needed. For a folder of several tables, use data=tables.")
    if path.suffix.lower() in (".xlsx", ".xls", ".zip"):
        raise MlrlError(f"{path} is a workbook or an archive. Save the table as CSV or Parquet.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            yield from _parquet_batches(path, wanted)
        else:
            yield from _text_batches(path, wanted, encoding)
    except (pa.ArrowException, OSError, UnicodeError, LookupError, csv.Error) as error:
        cause = str(error).splitlines()[0][:200]
        if isinstance(error, UnicodeError | LookupError) or "UTF8" in cause:
            raise EncodingError(
                f"{path} is not {encoding} text. Set data.encoding, e.g. to cp1252 or utf-16."
            ) from None
        raise MlrlError(f"Cannot read {path}: {cause}\nIf it is damaged or cut off, copy or export it again.") from None


def _parquet_batches(path: Path, wanted: Wanted) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path) as file:
        header = file.schema_arrow.names
        names = {name: header[position] for name, position in wanted.locate(header, str(path)).items()}
        yield pa.record_batch({name: pa.array([], pa.string()) for name in names})
        for batch in file.iter_batches(BATCH_ROWS, columns=list(set(names.values()))):
            yield pa.record_batch({name: batch[column] for name, column in names.items()})


def _text_batches(path: Path, wanted: Wanted, encoding: str) -> Iterator[pa.RecordBatch]:
    compression = "gzip" if path.suffix.lower() == ".gz" else None
    with pa.input_stream(str(path), compression) as stream:
        start = codecs.decode(stream.read(1 << 16), encoding, "replace")
    if "\0" in start:
        raise UnicodeError("not text")
    lines = re.split(r"\r\n|\r|\n", start)
    header_line, separator, header = _find_header(lines[:HEADER_LINES], wanted)
    positions = {name: str(position) for name, position in wanted.locate(header, str(path)).items()}
    yield pa.record_batch({name: pa.array([], pa.string()) for name in positions})
    if not any(lines[header_line + 1 :]):
        return
    names = list(map(str, range(len(header))))
    quote = False if separator == "\t" and wanted.bare_tabs else '"'
    with pa.input_stream(str(path), compression) as stream, _quiet_row_handler():
        for batch in pyarrow.csv.open_csv(
            _as_utf8(stream, encoding),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=BLOCK_BYTES,
                skip_rows=header_line + 1,
                column_names=names,
            ),
            _parse_options(separator, quote),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.binary()) | dict.fromkeys(positions.values(), pa.string())
            ),
        ):
            _check_quotes(batch, separator, path)
            yield pa.record_batch({name: batch[position] for name, position in positions.items()})


def _as_utf8(stream: pa.NativeFile, encoding: str) -> pa.NativeFile:
    """Another encoding is converted here, whole. Arrow would do it on a thread that can abort the process at exit."""
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return stream
    converted = pa.BufferOutputStream()
    shutil.copyfileobj(pa.transcoding_input_stream(stream, encoding, "utf-8"), converted, BLOCK_BYTES)
    return pa.BufferReader(converted.getvalue())


@cache
def _parse_options(separator: str, quote: str | bool) -> pyarrow.csv.ParseOptions:
    """Kept for good: an Arrow thread that lets go of the row handler while Python exits aborts the process."""
    return pyarrow.csv.ParseOptions(
        delimiter=separator, quote_char=quote, newlines_in_values=True, invalid_row_handler=_skip_if_blank
    )


def _check_quotes(batch: pa.RecordBatch, separator: str, path: Path) -> None:
    """A stray quote, in any column, swallows the rows after it into one cell. Such a cell still has their shape."""
    for cells in batch.columns:
        if cells.buffers()[2] is not None and b"\n" in cells.buffers()[2].to_pybytes():
            for cell in cells.filter(pc.match_substring(cells, "\n")).cast(pa.binary()).to_pylist():
                rows = len([line for line in cell.splitlines()[1:] if line.strip()])
                if rows and cell.count(separator.encode()) == rows * (batch.num_columns - 1):
                    raise MlrlError(f"{path} has a stray quote before {cell[:40]!r}, which hides rows. Remove it.")


def _find_header(lines: list[str], wanted: Wanted) -> tuple[int, str, list[str]]:
    """The first line, under any separator, that names the most required columns."""
    rows = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(lines)
        for separator in SEPARATORS
    ]
    return max(rows, key=lambda row: (wanted.count_in(row[2]), len(row[2]) > 1, -row[0], len(row[2])))


@contextmanager
def _quiet_row_handler() -> Iterator[None]:
    """Arrow prints a traceback when it cannot decode a bad row for the handler, and then raises its usual error."""
    hook = sys.unraisablehook
    sys.unraisablehook = lambda report: None if report.object is _skip_if_blank else hook(report)
    try:
        yield
    finally:
        sys.unraisablehook = hook


def _skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(SEPARATORS + ' "\x1a') else "skip"
