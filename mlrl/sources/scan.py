"""The one reader of users' tables: whole, as text columns, or some rows at a time."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from mlrl.arrays import Array
from mlrl.errors import MlrlError
from mlrl.sources.batches import Remedy, Spellings, Wanted, by_name, file_batches, frame_batches
from mlrl.sources.column import BLANK_SPELLINGS, Column

type Readable = Path | Sequence[Path] | pd.DataFrame  # several files are the parts of one table


@dataclass(frozen=True)
class Cells:
    """Some rows of a table, as they are stored. A column is cleaned only if it is asked for as text."""

    batch: pa.RecordBatch
    origin: str
    unused: tuple[str, ...]  # the headings that were not asked for
    _cleaned: dict[str, Column] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.batch.schema.names

    def __len__(self) -> int:
        return self.batch.num_rows

    def __getitem__(self, name: str) -> Column:
        """An optional column that the file lacks is blank."""
        if name not in self._cleaned:
            self._cleaned[name] = self.column(name)
        return self._cleaned[name]

    def column(self, name: str, blanks: pa.StringArray = BLANK_SPELLINGS) -> Column:
        if name not in self:
            return Column.constant(None, len(self))
        return _as_column(_encoded(self.batch[name], name), f"{self.origin}, column {name}", blanks)

    def is_text(self, name: str) -> bool:
        return name in self and self.batch[name].type in (pa.string(), pa.large_string())

    def typed(self, name: str, kind: pa.DataType) -> pa.Array | None:
        """The short cut for a column of integers, floats or times that are all stored or spelled plainly; else None."""
        if name not in self:
            return pa.nulls(len(self), kind)
        cells = self.batch[name]
        if self.is_text(name):
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        elif not _holds(cells.type, kind):
            return None
        try:
            cells[:100].cast(kind)  # Arrow is slow to fail on many cells
            return cells.cast(kind)
        except pa.ArrowInvalid:
            return None

    def numbers(self, name: str) -> Array:
        """NaN where a cell is no number."""
        plain = self.typed(name, pa.float64())
        return self[name].numbers() if plain is None else plain.to_numpy(zero_copy_only=False)

    def blank_rows(self) -> int:
        return int((~np.logical_or.reduce([self[name].filled for name in self.batch.schema.names])).sum())

    def with_column(self, name: str, cells: pa.Array) -> Cells:
        columns = dict(zip(self.batch.schema.names, self.batch.columns, strict=True))
        return Cells(pa.record_batch(columns | {name: cells}), self.origin, self.unused)

    def where(self, rows: Array) -> Cells:
        """`rows` is a mask."""
        return self if rows.all() else Cells(self.batch.filter(pa.array(rows)), self.origin, self.unused)


@dataclass(frozen=True)
class Table:
    """The wanted columns of a whole table, as text."""

    columns: dict[str, Column]
    numeric: frozenset[str] = frozenset()  # the columns that were stored as numbers, not text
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

    def where(self, rows: np.ndarray) -> Table:
        return replace(self, columns={name: column[rows] for name, column in self.columns.items()})

    def without_repeats(self, key: str) -> tuple[Table, np.ndarray]:
        """One row for each id in the column `key`, and a mask of the copies dropped. Rows that differ are refused."""
        ids = self[key].ids()
        copies = np.zeros(len(self), bool)
        if len(ids.values) < len(self):
            others = {name: column.rows for name, column in self.columns.items() if name != key}
            copies = pd.DataFrame({key: ids.rows, **others}).duplicated().to_numpy()
            differing = np.bincount(ids.rows[~copies])[ids.rows] > 1
            ids.check(differing, "is an id that stands in rows that differ. Keep one row.")
        return self.where(~copies), copies


def stream(
    source: Readable,
    required: Sequence[Spellings],
    optional: Sequence[Spellings] = (),
    *,
    encoding: str = "utf-8",
    remedy: Remedy = "",
    bare_tabs: bool = False,
    frame_name: str = "The frame",
    parts_agree: bool = False,
) -> Generator[Cells]:
    """The named columns, whatever their letter case, in bounded batches. A long read shows its progress.

    With `parts_agree`, a part that lacks an optional column of another is refused.
    """
    wanted = Wanted(by_name(required), by_name(optional), remedy, bare_tabs)
    if isinstance(source, pd.DataFrame):
        parts = [(frame_name, frame_batches(source, wanted, frame_name))]
    else:
        paths = [source] if isinstance(source, Path) else source
        parts = [(path.name, file_batches(path, wanted, encoding)) for path in paths]
    first: tuple[str, set[str]] | None = None  # that part, and its columns
    with tqdm(desc=f"Reading {parts[0][0]}", unit=" rows", unit_scale=True, delay=5, leave=False) as progress:
        for origin, batches in parts:
            with closing(batches):  # so that a refusal stops Arrow's threads
                for batch in batches:
                    first = first or (origin, set(batch.schema.names))
                    if parts_agree and (odd := first[1] ^ set(batch.schema.names)):
                        raise MlrlError(
                            f"Of {first[0]} and {origin}, only one has a column {min(odd)}. Name them alike."
                        )
                    progress.update(batch.num_rows)
                    yield Cells(batch, origin, tuple(wanted.unused))


def scan(
    source: Readable,
    required: Sequence[Spellings],
    optional: Sequence[Spellings] = (),
    *,
    keep: Callable[[Cells], Array] | None = None,
    **options: Any,
) -> Table:
    """All that `stream` gives under these `options`. `keep` gives a mask of the rows to hold, batch by batch."""
    chunks: list[dict[str, pa.DictionaryArray]] = []
    numeric: set[str] = set()
    lengths, origin = [], ""
    with closing(stream(source, required, optional, **options)) as batches:
        for cells in batches:
            batch = cells.where(keep(cells)).batch if keep else cells.batch
            numeric.update(column.name for column in batch.schema if _is_number(column.type))
            chunks.append({name: _encoded(batch[name], name) for name in batch.column_names})
            lengths.append(batch.num_rows)
            origin = origin or cells.origin
    columns = {}
    for name in dict.fromkeys(name for chunk in chunks for name in chunk):
        parts = [
            chunk.pop(name) if name in chunk else pa.nulls(length, pa.string()).dictionary_encode()
            for chunk, length in zip(chunks, lengths, strict=True)
        ]
        columns[name] = _as_column(pa.chunked_array(parts).combine_chunks(), f"{origin}, column {name}")
    return _without_blank_rows(Table(columns, frozenset(numeric), cells.unused))


def _encoded(cells: pa.Array, name: str) -> pa.DictionaryArray:
    """As distinct texts. Numbers and times are told apart first, so that each is spelled out only once."""
    if not (pa.types.is_integer(cells.type) or pa.types.is_float64(cells.type) or pa.types.is_timestamp(cells.type)):
        return _text(cells, name).dictionary_encode()
    distinct = cells.dictionary_encode()
    texts = _text(distinct.dictionary, name).dictionary_encode()
    return pa.DictionaryArray.from_arrays(texts.indices.take(distinct.indices), texts.dictionary)


def _as_column(encoded: pa.DictionaryArray, origin: str, blanks: pa.StringArray = BLANK_SPELLINGS) -> Column:
    return Column.from_cells(encoded.dictionary, encoded.indices.fill_null(-1).to_numpy(), origin, blanks)


def _holds(stored: pa.DataType, kind: pa.DataType) -> bool:
    """Whether a cast reads the cells as their text would be read."""
    if pa.types.is_timestamp(kind):
        return pa.types.is_date(stored) or (pa.types.is_timestamp(stored) and not stored.tz)
    return pa.types.is_integer(stored) if pa.types.is_integer(kind) else _is_number(stored)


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
