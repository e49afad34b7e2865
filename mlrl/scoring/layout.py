"""Reading new data as the training data was read. The user says where it is, and only what differs about it."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mlrl.errors import EncodingError, MlrlError
from mlrl.scoring.card import ModelCard
from mlrl.sources import read_records, source_defaults, source_settings, table
from mlrl.sources.records import Records
from mlrl.sources.settings import SourceSettings
from mlrl.sources.table_columns import FEATURE_LISTS

# How a source is laid out. These carry over to new data of the same source, unless the user states another value.
REMEMBERED = (
    "pad_codes", "visit_ids_per_patient", "ub04", "codes", "inpatient_concepts", "condition_types", "observation_stays"
)  # fmt: skip
# These shaped the model, so they may be repeated but not changed.
FIXED = ("code_level", "features", "max_visits", "max_vocabulary", "fold", "split_seed")


def read_new_records(
    card: ModelCard, stated: Mapping[str, Any], frame: pd.DataFrame | None = None
) -> tuple[Records, SourceSettings]:
    """The records in `frame` or at data.path, and the settings that read them. `stated` has the user's `data` keys."""

    def read(values: Mapping[str, Any]) -> tuple[Records, SourceSettings]:
        settings = settings_for(card, values)
        records = table.read(settings, frame) if isinstance(settings, table.Settings) else read_records(settings)
        return records, settings

    try:
        return read(stated)
    except EncodingError:
        # The saved encoding comes second, since cp1252 would read a UTF-8 file too, and wrongly.
        return read({"encoding": card.layout.get("data.encoding", "utf-8"), **stated})


def settings_for(card: ModelCard, stated: Mapping[str, Any]) -> SourceSettings:
    """The source's settings: what the model fixes, over what the user states, over what the model remembers."""
    saved = {key.removeprefix("data."): value for key, value in card.layout.items()}
    fixed = {"code_level": card.code_level, "features": card.features}
    _check_unchanged(stated, saved | fixed | {"max_visits": card.max_visits})
    name, remembered = stated["name"], {}
    if saved.get("name", name) == name:
        remembered = {key: saved[key] for key in saved.keys() & source_defaults(name).keys() if key in REMEMBERED}
    if name == "table":
        _check_columns_are_read(stated.get("columns") or {}, saved, card)
        remembered["saved_columns"] = _saved_columns(saved, card)
        if any(token.startswith("code:") for token in card.tokens):
            remembered["icd_version"] = "other"
    own = {key: value for key, value in stated.items() if key not in FIXED}
    return source_settings({**remembered, **own, **fixed, "conventions": card.conventions})


def _saved_columns(saved: Mapping[str, Any], card: ModelCard) -> dict[str, Any]:
    """The renamed columns, less the lists of a feature that the model does not read."""
    columns = {key.removeprefix("columns."): value for key, value in saved.items() if key.startswith("columns.")}
    unread = set(FEATURE_LISTS) - set(card.features)
    return {role: heading for role, heading in columns.items() if heading and heading != role and role not in unread}


def _check_columns_are_read(columns: Mapping[str, Any], saved: Mapping[str, Any], card: ModelCard) -> None:
    for role in sorted(set(FEATURE_LISTS) - set(card.features)):
        if columns.get(role) and columns[role] != saved.get(f"columns.{role}"):
            raise MlrlError(f"The model reads no {role}, so data.columns.{role} has no use. Leave it out.")


def _check_unchanged(stated: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
    """A key that an earlier format did not keep cannot be checked."""
    for key in (key for key in FIXED if key in stated and key in trained):
        given, had = stated[key], trained[key]
        if key == "features":
            names = [given] if isinstance(given, str) else given or []
            given = had if "all" in names or set(names) == set(had) else given  # all is all that the model reads
        if given != had:
            raise MlrlError(f"The model was trained with data.{key}={had}, which cannot change. Leave it out.")
