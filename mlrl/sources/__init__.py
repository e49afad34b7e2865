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
    if given is not None:
        if not (isinstance(given, pd.DataFrame | Records) and isinstance(source, TableSource)) or source.path:
            raise MlrlError(
                "Give the records as a pandas DataFrame, such as pd.read_csv(path, dtype=str), and then no data.path "
                "and no other source than data=table."
            )
        return source.with_declarations(given) if isinstance(given, Records) else read_table(source, given)
    records = source.read()
    if not isinstance(records, Records):
        raise MlrlError(f"data={source.name} must read Records, as Records.from_frames gives, not {type(records)}.")
    return source.with_declarations(records)
