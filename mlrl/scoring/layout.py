"""Reading new data as the training data was read. The user says where it is, and only what differs about it."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlrl.cohort.inheritance import knows_only_icd9
from mlrl.config import A_FILE, FEATURE_LISTS, FIXED_BY_TRAINING
from mlrl.errors import EncodingError, MlrlError
from mlrl.registry import SOURCES
from mlrl.scoring.card import ModelCard
from mlrl.scoring.saved import SavedModel
from mlrl.sources import Data, build_source, read_records
from mlrl.sources.records import Records
from mlrl.sources.settings import Feature
from mlrl.sources.source import Source


def read_new_records(
    model: SavedModel,
    stated: Mapping[str, Any],
    frame: Data | None = None,
    with_outcome: bool = False,
) -> tuple[Records, Source]:
    """The records in `frame` or at data.path, and the source that read them.

    `stated` has the user's `data` keys. What the task's outcome lies in is read only `with_outcome`.
    """
    card, also = model.card, model.task.features(with_outcome)

    def read(values: Mapping[str, Any]) -> tuple[Records, Source]:
        source = source_for(card, values, also).also_reading(also)
        return read_records(source, frame), source

    try:
        return read(stated)
    except EncodingError:
        # The saved encoding comes second, since cp1252 would read a UTF-8 file too, and wrongly.
        return read({"encoding": card.layout.get("data.encoding", "utf-8"), **stated})


def source_for(card: ModelCard, stated: Mapping[str, Any], also: Sequence[Feature]) -> Source:
    """With what the model fixes, over what the user states, over what the model remembers.

    `also` names the features that are read besides the model's.
    """
    saved = {key.removeprefix("data."): value for key, value in card.layout.items()}
    fixed = {
        "code_level": card.tokenizer.code_level,
        "features": card.tokenizer.features,
        "require_visit_id": card.tokenizer.requires_visit_id,
    }
    of_the_tokenizer = {"max_visits": card.tokenizer.max_visits, "detail": card.tokenizer.detailed}
    _check_unchanged(stated, saved | fixed | of_the_tokenizer)
    name, remembered = stated["name"], {}
    if saved.get("name", name) == name:
        kind = SOURCES[name]
        own_keys = kind.model_fields.keys() - Source.model_fields.keys() - set(kind.not_remembered)
        remembered = {
            key: saved[key] for key in saved.keys() & {*own_keys, "pad_codes"} if A_FILE not in str(saved[key])
        }
    # With ICD-10 tokens that it has not learned, a model would pass such codes over, and nothing would refuse them.
    if saved.get("icd_map") is True or (card.tokenizer.unlearned and knows_only_icd9(card.tokenizer.vocabulary)):
        remembered["icd_map"] = True
    if name == "table":
        unread = _unread_lists(card) - set(also)
        _check_columns_are_read(stated.get("columns") or {}, saved, unread)
        remembered["saved_columns"] = _saved_columns(saved, unread)
    if name in ("table", "tables") and any(token.startswith("code:") for token in card.tokenizer.tokens):
        remembered["icd_version"] = "other"
    own = {key: value for key, value in stated.items() if key not in FIXED_BY_TRAINING}
    return build_source({**remembered, **own, **fixed, "conventions": card.conventions})


def _saved_columns(saved: Mapping[str, Any], unread: set[str]) -> dict[str, Any]:
    """The renamed columns, less the lists of a feature that the model does not read."""
    columns = {key.removeprefix("columns."): value for key, value in saved.items() if key.startswith("columns.")}
    return {role: heading for role, heading in columns.items() if heading and heading != role and role not in unread}


def _unread_lists(card: ModelCard) -> set[str]:
    """Among `labs` there may be columns that were read as measurements."""
    return set(FEATURE_LISTS) - {*card.tokenizer.features, *(["labs"] if card.conventions.result_columns else [])}


def _check_columns_are_read(columns: Mapping[str, Any], saved: Mapping[str, Any], unread: set[str]) -> None:
    for role in sorted(unread):
        if columns.get(role) and columns[role] != saved.get(f"columns.{role}"):
            raise MlrlError(f"The model reads no {role}, so data.columns.{role} has no use. Leave it out.")


def _check_unchanged(stated: Mapping[str, Any], trained: Mapping[str, Any]) -> None:
    """A key that an earlier format did not keep cannot be checked."""
    for key in (key for key in FIXED_BY_TRAINING if key in stated and key in trained):
        given, had = stated[key], trained[key]
        if key == "features":
            names = [given] if isinstance(given, str) else given or []
            given = had if "all" in names or set(names) == set(had) else given  # all is all that the model reads
        if given != had:
            raise MlrlError(f"The model was trained with data.{key}={had}, which cannot change. Leave it out.")
