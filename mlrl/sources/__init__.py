"""Files to Records. A source is a module with a `Settings` class and a `read` function."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from mlrl.errors import MlrlError
from mlrl.sources.records import Records
from mlrl.sources.settings import SourceSettings

MODULES = {
    "synthetic": "synthetic",
    "diabetes130": "diabetes130",
    "mimic3": "mimic",
    "mimic4": "mimic",
    "table": "table",
    "omop": "omop",
    "meds": "meds",
}


def source_settings(values: Mapping[str, Any]) -> SourceSettings:
    return _module(values["name"]).Settings.parse(values, "data")


def source_defaults(name: str) -> dict[str, Any]:
    """Each key of a source, with the value that it has if nobody sets it."""
    fields = _module(name).Settings.model_fields
    return {key: field.get_default(call_default_factory=True) for key, field in fields.items()}


def read_records(settings: SourceSettings) -> Records:
    return _module(settings.name).read(settings)


def _module(name: str) -> ModuleType:
    if name not in MODULES:
        raise MlrlError(f"data.name={name} is no source. Choose one with data=, from {', '.join(MODULES)}.")
    return importlib.import_module(f"mlrl.sources.{MODULES[name]}")
