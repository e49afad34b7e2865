"""Files to Records. A source is a registered subclass of `Source`: its `data` keys, and how to read what they name."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mlrl.errors import MlrlError
from mlrl.registry import SOURCES
from mlrl.sources.records import Records
from mlrl.sources.source import Source
from mlrl.sources.table import TableSource, read_table


def build_source(values: Mapping[str, Any]) -> Source:
    return SOURCES[values["name"]].parse(values, "data")


def source_defaults(name: str) -> dict[str, Any]:
    """Each key of a source, with the value that it has if nobody sets it."""
    fields = SOURCES[name].model_fields
    return {key: field.get_default(call_default_factory=True) for key, field in fields.items()}


def read_records(source: Source, given: pd.DataFrame | Records | None = None) -> Records:
    """What the source reads. For data=table, a frame or ready Records may be `given` in place of its file."""
    if isinstance(given, Records):
        _check_nothing_is_left_to_read(source)
        return source.with_declarations(given)
    if given is not None:
        if not (isinstance(given, pd.DataFrame) and isinstance(source, TableSource)) or source.path:
            raise MlrlError(
                "Give the records as a pandas DataFrame, such as pd.read_csv(path, dtype=str), and then no data.path "
                "and no other source than data=table."
            )
        return read_table(source, given)
    records = source.read()
    if not isinstance(records, Records):
        raise MlrlError(f"data={source.name} must read Records, as Records.from_frames gives, not {type(records)}.")
    return source.with_declarations(records)


def _check_nothing_is_left_to_read(source: Source) -> None:
    """Refuses a key that says how to read a file, since the records have been read."""
    stated = [key for key in ("path", "day_first") if getattr(source, key, None) is not None]
    renamed = any(heading and heading != role for role, heading in getattr(source, "columns", {}).items())
    if stated or renamed or not isinstance(source, TableSource):
        key = stated[0] if stated else "columns" if renamed else "name"
        raise MlrlError(f"data.{key} has no use with Records, which are read already. Leave it out.")
