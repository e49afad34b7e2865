"""The keys that a run takes over from the saved model of `init`, as far as the user has not typed them.

overrides.py has already chosen that model and its question, which must be known before Hydra composes.
"""

from collections.abc import Collection
from typing import Any

from omegaconf import OmegaConf

from mlrl.config import A_FILE
from mlrl.errors import MlrlError
from mlrl.scoring.card import ModelCard
from mlrl.scoring.earlier import InitKeys
from mlrl.scoring.saved import SavedModel

NEVER_CHANGE = ("data.detail", "data.code_level")


def with_keys_of_init(config: dict[str, Any], typed: Collection[str]) -> dict[str, Any]:
    """The config, with the saved model's own `model` keys, its way of reading and its rule for a threshold."""
    keys = InitKeys.among(config)
    assert keys.init
    earlier, is_fixed = SavedModel.load(keys.init), keys.update == "recalibrate"
    card, model_keys = earlier.card, dict(earlier.module.hparams["model"])
    _check(config, card, typed, is_fixed)
    changed = dict(config)
    if "member_keys" in model_keys and not is_fixed:
        changed["model"] = config["model"] | {"member_keys": _member_keys(model_keys.pop("member_keys"), config)}
    for group, saved in (("model", model_keys), ("data", _reading_keys(card, is_fixed))):
        changed[group] = dict(changed[group])
        for name, value in saved.items():
            key = f"{group}.{name}"
            if key not in typed and value != A_FILE:
                changed[group][name] = value
            elif config[group][name] != value and (key in NEVER_CHANGE or (is_fixed and name != "features")):
                raise MlrlError(f"The model of init has {key}={value}, which cannot change. Leave it out.")
    if card.tokenizer.icd10_mapped and not changed["data"]["icd_map"]:
        if card.layout.get("data.icd_map") is not True:
            raise MlrlError("The model of init reads ICD-10 through a file. Give the same with data.icd_map=FILE.")
        changed["data"]["icd_map"] = True
    if card.threshold_rule and "threshold" not in typed:
        changed["threshold"] = card.threshold_rule
    return changed


def _check(config: dict[str, Any], card: ModelCard, typed: Collection[str], is_fixed: bool) -> None:
    if config["model"]["name"] != card.model["name"]:
        raise MlrlError(
            f"init holds a model={card.model['name']}, which cannot become model={config['model']['name']}."
        )
    has_default_data = config["data"]["name"] == "synthetic" and "data" not in typed
    if has_default_data and card.layout.get("data.name") != "synthetic":
        raise MlrlError("Say which patients init is to learn from, as in data=table data.path=visits.csv.")
    if is_fixed and not config["calibrate"]:
        raise MlrlError("update=recalibrate has nothing to do under calibrate=false. Leave one of them out.")


def _reading_keys(card: ModelCard, is_fixed: bool) -> dict[str, Any]:
    tokenizer = card.tokenizer
    keys: dict[str, Any] = {"max_visits": tokenizer.max_visits}
    if not tokenizer.clinical_score:  # which says itself what it reads
        keys |= {"detail": tokenizer.detailed, "code_level": tokenizer.code_level, "features": tokenizer.features}
    if "all" in card.layout.get("data.features", ()):  # of which another site may have more, or fewer
        keys["features"] = "all"
    if is_fixed and tokenizer.requires_visit_id:
        keys["require_visit_id"] = True
    return keys


def _member_keys(saved: dict[str, Any], config: dict[str, Any]) -> Any:
    """An ensemble's members keep their `model` keys, and get the optimizer of their own files again."""
    kept = {name: {"model": keys["model"]} for name, keys in saved.items()}
    return OmegaConf.to_container(OmegaConf.merge(kept, config["model"]["member_keys"]))
