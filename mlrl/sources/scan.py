"""The one reader of users' tables: CSV, TSV, gzip or Parquet, streamed through Arrow into text columns."""

import codecs
import csv
import re
import shutil
import sys
import unicodedata
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from tqdm import tqdm

from mlrl.errors import EncodingError, MlrlError
from mlrl.sources.column import Column

SEPARATORS = ",;\t|"
HEADER_LINES = 50
BLOCK_BYTES = 1 << 22
Spellings = str | tuple[str, ...]  # the names that a column may have, the preferred one first


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    numeric: frozenset[str] = frozenset()  # the columns that were stored as numbers, not text
    skipped: int = 0  # the rows that `keep` turned away
    unused: tuple[str, ...] = ()  # the headings that were not asked for

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, name: str) -> Column:
        """An optional column that the file lacks is blank."""
        return self.columns[name] if name in self.columns else Column.constant(None, len(self))

    def holds_integers(self, name: str) -> bool:
        return name in self.numeric and bool(self[name].filled.any()) and not self[name].matches(r"\.").any()

    def where(self, rows: np.ndarray) -> "Table":
        return replace(self, columns={name: column[rows] for name, column in self.columns.items()})

    def without_repeats(self, key: str) -> tuple["Table", np.ndarray]:
        """One row for each id in the column `key`, and a mask of the copies dropped. Rows that differ are refused."""
        ids = self[key].ids()
        copies = np.zeros(len(self), bool)
        if len(ids.values) < len(self):
            others = {name: column.rows for name, column in self.columns.items() if name != key}
            copies = pd.DataFrame({key: ids.rows, **others}).duplicated().to_numpy()
            differing = np.bincount(ids.rows[~copies])[ids.rows] > 1
            ids.check(differing, "is an id that stands in rows that differ. Keep one row.")
        return self.where(~copies), copies


def scan(
    source: Path | Sequence[Path] | pd.DataFrame,
    required: Sequence[Spellings],
    optional: Sequence[Spellings] = (),
    *,
    encoding: str = "utf-8",
    keep: tuple[str, str] | None = None,
    remedy: str = "",
    bare_tabs: bool = False,
) -> Table:
    """Read the named columns, whatever their letter case. `keep` is a column and a pattern that its rows must match."""
    wanted = _Wanted(_by_name(required), _by_name(optional), remedy, bare_tabs)
    if isinstance(source, pd.DataFrame):
        return _scan_frame(source, wanted)
    paths = [source] if isinstance(source, Path) else source
    chunks: list[dict[str, pa.Array]] = []
    numeric: set[str] = set()
    total = 0
    with tqdm(desc=f"Reading {paths[0].name}", unit=" rows", unit_scale=True, delay=5, leave=False) as progress:
        for path in paths:
            with closing(_batches(path, wanted, encoding)) as batches:  # so that a refusal stops Arrow's threads
                for batch in batches:
                    progress.update(batch.num_rows)
                    total += batch.num_rows
                    numeric.update(column.name for column in batch.schema if _is_number(column.type))
                    if keep:
                        batch = batch.filter(pc.match_substring_regex(_text(batch[keep[0]]), keep[1], ignore_case=True))
                    chunks.append({name: _text(batch[name], name).dictionary_encode() for name in batch.column_names})
    columns = {}
    lengths = [len(next(iter(chunk.values()))) for chunk in chunks]
    for name in dict.fromkeys(name for chunk in chunks for name in chunk):
        parts = [
            chunk.pop(name) if name in chunk else pa.nulls(length, pa.string()).dictionary_encode()
            for chunk, length in zip(chunks, lengths, strict=True)
        ]
        encoded = pa.chunked_array(parts).combine_chunks()
        rows = encoded.indices.fill_null(-1).to_numpy()
        columns[name] = Column.from_cells(encoded.dictionary, rows, f"{paths[0].name}, column {name}")
    return _without_blank_rows(Table(columns, frozenset(numeric), total - sum(lengths), tuple(wanted.unused)))


@dataclass(frozen=True)
class _Wanted:
    required: Mapping[str, tuple[str, ...]]
    optional: Mapping[str, tuple[str, ...]]
    remedy: str
    bare_tabs: bool  # whether quotes are plain text when the separator is a tab
    unused: dict[str, None] = field(default_factory=dict)  # the other headings met so far, in order

    def count_in(self, header: Iterable[str]) -> int:
        present = set(map(_plain, header))
        return sum(any(_plain(spelling) in present for spelling in names) for names in self.required.values())

    def locate(self, header: Sequence[str], origin: str) -> dict[str, int]:
        plain = [_plain(cell) for cell in header]
        positions = {}
        for name, spellings in {**self.optional, **self.required}.items():
            found = next((key for key in map(_plain, spellings) if key in plain), None)
            if found is None and name in self.required:
                shown = ", ".join(repr(cell[:30]) for cell in header[:20])
                raise MlrlError(
                    f"{origin} has no column {' or '.join(spellings)}. It has: {shown}. {self.remedy}".strip()
                )
            if found is not None:
                if plain.count(found) > 1:
                    raise MlrlError(f"{origin} has more than one column called {name}. Keep only one.")
                positions[name] = plain.index(found)
        others = (cell.strip() for position, cell in enumerate(header) if position not in positions.values())
        self.unused.update(dict.fromkeys(filter(None, others)))
        return positions


def _by_name(columns: Sequence[Spellings]) -> dict[str, tuple[str, ...]]:
    spellings = [(column,) if isinstance(column, str) else column for column in columns]
    return {names[0]: names for names in spellings}


def _plain(name: str) -> str:
    composed = unicodedata.normalize("NFC", name)
    return re.sub(r"[\s_-]+", "_", composed.strip(' \t\xa0\ufeff"').casefold())


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _text(cells: pa.Array, name: str = "") -> pa.Array:
    if pa.types.is_floating(cells.type):
        # Arrow prints large floats with an exponent, which would spoil ids that are still exact.
        whole = pc.and_(
            pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0 ** (53 if cells.type.bit_width > 32 else 24))
        )
        return pc.coalesce(pc.if_else(whole, cells, None).cast(pa.int64()).cast(pa.string()), cells.cast(pa.string()))
    if pa.types.is_decimal(cells.type):  # Arrow pads these with zeros, and prints zero itself as 0E-9
        text = pc.replace_substring_regex(cells.cast(pa.string()), r"^0E-\d+$", "0")
        return pc.replace_substring_regex(text, r"\.0{3,}$", "")
    if pa.types.is_timestamp(cells.type):
        cells = (pc.local_timestamp(cells) if cells.type.tz else cells).cast(pa.timestamp("s"), safe=False)
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type) or pa.types.is_struct(cells.type):
        raise MlrlError(f"Column {name} holds lists or records. Give one value to a cell.")
    return cells.cast(pa.string())


def _without_blank_rows(table: Table) -> Table:
    filled = np.logical_or.reduce([column.filled for column in table.columns.values()])
    return table if filled.all() else table.where(filled)


def _scan_frame(frame: pd.DataFrame, wanted: _Wanted) -> Table:
    columns, numeric = {}, set()
    for name, position in wanted.locate([str(label) for label in frame.columns], "The frame").items():
        series = frame[frame.columns[position]]
        try:
            cells = pa.array(series.array, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # cells of mixed types
            cells = pa.array(series.astype("string"))
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        if _is_number(cells.type):
            numeric.add(name)
        columns[name] = Column.from_cells(_text(cells, name), None, f"The frame, column {name}")
    return _without_blank_rows(Table(columns, frozenset(numeric), unused=tuple(wanted.unused)))


def _batches(path: Path, wanted: _Wanted, encoding: str) -> Generator[pa.RecordBatch, None, None]:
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


def _parquet_batches(path: Path, wanted: _Wanted) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path) as file:
        header = file.schema_arrow.names
        names = {name: header[position] for name, position in wanted.locate(header, str(path)).items()}
        yield pa.record_batch({name: pa.array([], pa.string()) for name in names})
        for batch in file.iter_batches(1 << 18, columns=list(set(names.values()))):
            yield pa.record_batch({name: batch[column] for name, column in names.items()})


def _text_batches(path: Path, wanted: _Wanted, encoding: str) -> Iterator[pa.RecordBatch]:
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


def _find_header(lines: list[str], wanted: _Wanted) -> tuple[int, str, list[str]]:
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
