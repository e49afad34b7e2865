"""Finding a named table in a folder: one file, numbered parts, or a folder of parts."""

import re
from collections.abc import Iterable
from pathlib import Path

from mlrl.errors import MlrlError

ENDINGS = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet", ".snappy.parquet", ".pq", ".txt", ".txt.gz")
NO_TABLES = ("readme", "license", "sha256sums")
PART_NUMBER = r"[-_. ]?((part|shard|chunk)[-_]?)?\d[\d_-]*(of[-_]\d+)?"


def find_table(folder: Path, name: str, subfolder: str = "") -> list[Path]:
    """The files that hold the table, in `subfolder` or else in `folder`. None, if there is no such table."""
    if not folder.is_dir():
        raise MlrlError(f"data.path={folder} is a file. Give the folder that holds the tables.")
    for place in (folder / subfolder, folder):
        entries = sorted(place.glob("*"))
        files = _one_format_each(entry for entry in entries if entry.is_file())
        whole = [file for file in files if stem_of(file) == name]
        parts = [file for file in files if re.fullmatch(name + PART_NUMBER, stem_of(file))]
        inside = [file for entry in entries if entry.is_dir() and stem_of(entry) == name for file in parts_in(entry)]
        found = [paths for paths in (whole, parts, inside) if paths]
        if len(found) > 1:
            raise MlrlError(
                f"Both {found[0][0]} and {found[1][0]} look like the {name} table. Move away what is not part of it, "
                "or number every part."
            )
        if found:
            return whole or [path for path in found[0] if path.stat().st_size]  # exports leave empty parts
    return []


def need_table(folder: Path, name: str, subfolder: str = "") -> list[Path]:
    if paths := find_table(folder, name, subfolder):
        return paths
    raise MlrlError(f"{folder} has no {name} table ({name}.csv, .csv.gz or .parquet). Check data and data.path.")


def parts_in(folder: Path) -> list[Path]:
    """Names that start with a dot or an underscore are the exporter's own checksums and drafts."""
    visible = (
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file()
        and stem_of(file) not in NO_TABLES
        and not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
    )
    return _one_format_each(visible)


def _one_format_each(files: Iterable[Path]) -> list[Path]:
    """Table files only. Of one that is there in two formats, the one whose ending comes first in ENDINGS."""
    by_preference = sorted((file for file in files if _ending(file)), key=lambda file: ENDINGS.index(_ending(file)))
    chosen: dict[tuple[Path, str], Path] = {}
    for file in by_preference:
        chosen.setdefault((file.parent, stem_of(file)), file)
    return sorted(chosen.values())


def _ending(path: Path) -> str:
    return max((ending for ending in ENDINGS if path.name.lower().endswith(ending)), key=len, default="")


def stem_of(path: Path) -> str:
    return path.name.lower().removesuffix(_ending(path))
