"""The files or frames that a layout names: where they are, and which of their columns are read."""

import glob
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlrl.errors import MlrlError
from mlrl.sources.batches import Spellings, listed, plain_heading
from mlrl.sources.column import Column
from mlrl.sources.folders import parts_in, stem_of
from mlrl.sources.layout import HAVE_VALUES, Entry, EventsEntry, Layout, VisitsEntry
from mlrl.sources.scan import Cells, Readable, Table, scan, stream

Frames = Mapping[str, pd.DataFrame]
IDS = ("visit_id", "patient_id")


class ExtractFiles:
    """`locate` finds an entry's `file`, or raises a LookupError that says what there is instead."""

    def __init__(self, layout: Layout, locate: Callable[[str], Readable], encoding: str) -> None:
        self.layout = layout
        self.encoding = encoding
        self.sources: dict[str, Readable] = {}
        for name, entry in layout.entries().items():
            try:
                self.sources[entry.file] = locate(entry.file)
            except LookupError as error:
                raise MlrlError(f"In the layout, {name} names {entry.file}, but {error}.") from None
        self.scanned: dict[str, Table] = {}  # by file
        self._unused: dict[str, list[str]] = {}

    def table(self, entry: Entry) -> Table:
        """The entry's whole file, whose columns go by `entry.heading`. Entries that share a file share one scan."""
        if entry.file not in self.scanned:
            sharing = [other for other in self.layout.entries().values() if other.file == entry.file]
            whole = [other for other in sharing if getattr(other, "feature", None) != "measurements"]
            table = scan(self.sources[entry.file], **self._arguments(entry.file, whole))
            for other in whole:
                for name, (date, clock) in other.split_times().items():
                    table.columns[name] = Column.of(_joined(table[date], table[clock]), origin=table[date].origin)
            self.scanned[entry.file] = table
        table = self.scanned[entry.file]
        self._note_unused(entry.file, table.unused)
        return table

    def batches(self, entry: Entry) -> Iterator[Cells]:
        """As `table`, some rows at a time."""
        with closing(stream(self.sources[entry.file], **self._arguments(entry.file, [entry]))) as batches:
            for cells in batches:
                for name, (date, clock) in entry.split_times().items():
                    cells = cells.with_column(name, _joined(cells[date], cells[clock]))
                yield cells
        self._note_unused(entry.file, cells.unused)

    def first_rows(self, entry: Entry) -> Cells:
        """The first batch that has any rows, if there is one. It also has the columns that it lists as `unused`."""
        source, arguments = self.sources[entry.file], self._arguments(entry.file, [entry])
        with closing(stream(source, **arguments)) as batches:
            unused = next(batches).unused
        distinct = [
            heading for heading in unused if list(map(plain_heading, unused)).count(plain_heading(heading)) == 1
        ]
        arguments["optional"] += distinct
        arguments["parts_agree"] = False
        with closing(stream(source, **arguments)) as batches:
            header = next(batches)
            cells = header if len(header) else next(filter(len, batches), header)
        plain = [name for name in distinct if name in cells and not pa.types.is_nested(cells.batch[name].type)]
        return replace(cells, unused=tuple(plain))

    def headings_of_ids(self, entry: Entry) -> list[str]:
        """Of its visit's id and its patient's. In the visits' own file, they are the visits' unless it says more."""
        is_in_visits = entry.file == self.layout.visits.file
        return [
            (self.layout.visits if is_in_visits and role not in entry.columns else entry).heading(role) for role in IDS
        ]

    def name_of(self, entry: Entry) -> str:
        return next(name for name, other in self.layout.entries().items() if other is entry)

    def unused_columns(self) -> list[str]:
        """Those that no entry has read, of the files that were opened."""
        return list(dict.fromkeys(heading for headings in self._unused.values() for heading in headings))

    def _note_unused(self, file: str, headings: Iterable[str]) -> None:
        so_far = self._unused.get(file, headings)
        self._unused[file] = [heading for heading in so_far if heading in headings]

    def _arguments(self, file: str, entries: list[Entry]) -> dict[str, Any]:
        """For `scan` or `stream`. What an entry spells out must be there, and so must what it cannot do without."""
        remedies: dict[str, str] = {}
        optional: list[Spellings] = []
        for entry in entries:
            name = self.name_of(entry)
            for role in _essential_roles(entry):
                remedies[role] = f"In the layout, name its heading under {name}, as in columns: {{{role}: HEADING}}."
            remedies |= {heading: f"In the layout, {name} has it under {key}." for heading, key in entry.named()}
            optional += [role for role in entry.roles if role not in entry.columns and role not in IDS]
            for role, heading in zip(IDS, self.headings_of_ids(entry), strict=True):
                # A file may call an id as the visits' file does.
                optional += [(heading, self.layout.visits.heading(role))] if heading and role in entry.roles else []
        options = {"encoding": self.encoding, "remedy": remedies, "frame_name": f"The frame {file}"}
        return {"required": list(remedies), "optional": optional, "parts_agree": True, **options}


def _joined(date: Column, clock: Column) -> pa.StringArray:
    """A date's own time, such as the midnight that a database adds, gives way to the clock's. 0830 is 08:30."""
    day = pc.replace_substring_regex(date.text(), r"[ T]\d\d?:\d\d.*$", "")
    time = pc.replace_substring_regex(clock.text(), r"^(\d\d?)(\d\d)$", r"\1:\2")
    return pc.coalesce(pc.binary_join_element_wise(day, time, " "), date.text())


def _essential_roles(entry: Entry) -> list[str]:
    """Those that the entry leaves under their own name."""
    roles: tuple[str, ...] = IDS if isinstance(entry, VisitsEntry) else ("patient_id",)
    if isinstance(entry, EventsEntry):
        roles = () if entry.is_wide else ("code", "value") if entry.feature in HAVE_VALUES else ("code",)
    return [role for role in roles if not entry.columns.get(role)]


def in_folder(folder: Path) -> Callable[[str], Readable]:
    """A `file` is one file, a folder of parts or a glob."""

    def locate(file: str) -> list[Path]:
        path = folder / Path(file).expanduser()
        if path.is_file():
            return [path]
        found = [path] if path.is_dir() else [folder / name for name in _matching(file, folder)]
        parts = [part for place in found for part in (parts_in(place) if place.is_dir() else [place])]
        parts = [part for part in dict.fromkeys(parts) if part.stat().st_size]  # exports leave empty parts
        if not parts:
            raise LookupError(
                f"{folder} has no such table. It has: {listed(sorted(one.name for one in folder.iterdir()))}"
            )
        return parts

    return locate


def _matching(pattern: str, folder: Path) -> list[str]:
    """Unlike Path.glob, this takes an absolute pattern, and passes over hidden files."""
    return sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207


def among_frames(frames: Frames) -> Callable[[str], Readable]:
    """A frame is called as the layout's `file`, with or without its ending."""
    for name, frame in frames.items():
        if not isinstance(frame, pd.DataFrame):
            raise MlrlError(f"{name} must be a pandas DataFrame, not {type(frame).__name__}.")
    frames = _in_one_time_zone(frames)

    def locate(file: str) -> pd.DataFrame:
        alike = [name for name in frames if plain_heading(stem_of(Path(name))) == plain_heading(stem_of(Path(file)))]
        if file not in frames and len(alike) != 1:
            raise LookupError(f"there is no such frame. There are: {listed(list(frames))}")
        return frames[file if file in frames else alike[0]]

    return locate


def _in_one_time_zone(frames: Frames) -> Frames:
    """Times are read by their clock, so those that know their zone are first brought to that of the first."""
    zone, converted = None, {}
    for name in sorted(frames, key=lambda name: name != "visits"):
        frame = converted[name] = frames[name].copy(deep=False)
        for heading in frame.select_dtypes("datetimetz"):
            zone = zone or frame[heading].dt.tz
            frame[heading] = frame[heading].dt.tz_convert(zone)
    return converted
