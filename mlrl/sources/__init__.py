"""Files to Records. A source is a registered subclass of `Source`: its `data` keys, and how to read what they name."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mlrl.errors import MlrlError
from mlrl.registry import SOURCES
from mlrl.sources.records import Records
from mlrl.sources.source import Source
from mlrl.sources.table import TableSource
from mlrl.sources.tables import TablesSource

type Data = pd.DataFrame | Mapping[str, Any] | Records  # the frame of a table, or a dict with those of several


def build_source(values: Mapping[str, Any]) -> Source:
    return SOURCES[values["name"]].parse(values, "data")


def source_defaults(name: str) -> dict[str, Any]:
    """Each key of a source, with the value that it has if nobody sets it."""
    fields = SOURCES[name].model_fields
    return {key: field.get_default(call_default_factory=True) for key, field in fields.items()}


def read_records(source: Source, given: Data | None = None) -> Records:
    """What the source reads, or what is `given` in place of its files."""
    if given is not None:
        if not source.path and isinstance(given, Mapping) and isinstance(source, TablesSource):
            return source.read_frames(given)
        if not source.path and isinstance(given, pd.DataFrame | Records) and isinstance(source, TableSource):
            return source.with_declarations(given) if isinstance(given, Records) else source.read(given)
        raise MlrlError(
            "Give the records as a pandas DataFrame, such as pd.read_csv(path, dtype=str), or as a dict of them. Then "
            "give no data.path, and no other source than data=table for one frame or data=tables for a dict."
        )
    records = source.read()
    if not isinstance(records, Records):
        raise MlrlError(f"data={source.name} must read Records, as Records.from_frames gives, not {type(records)}.")
    return source.with_declarations(records)
