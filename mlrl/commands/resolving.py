"""Writing out the parts of a config that lie in other files, so that a run keeps them whatever becomes of those."""

from collections.abc import Collection
from typing import Any, cast

import hydra
from omegaconf import OmegaConf

from mlrl.cohort.code_entries import entries_of
from mlrl.cohort.code_sets import keys_in
from mlrl.config import A_FILE
from mlrl.errors import MlrlError
from mlrl.registry import TASKS
lazy from mlrl.scoring.earlier import InitKeys
lazy from mlrl.scoring.saved import SavedModel


def with_members(config: dict[str, Any]) -> dict[str, Any]:
    """An ensemble's `model` keys, with every key of each member. Hydra must be composing.

    A member has the keys of its own file, then those of `optimizer` that are not null, then its `member_keys`.
    """
    ensemble, optimizer = config["model"], config["optimizer"]
    names, changes = ensemble.get("members") or [], ensemble.get("member_keys") or {}
    names = list(map(str, names)) if isinstance(names, list) else [str(names)]
    if strangers := changes.keys() - set(names):
        raise MlrlError(f"model.member_keys has {min(strangers)}, which is not among model.members.")
    if repeated := {name for name in names if names.count(name) > 1}:
        raise MlrlError(f"model.members names {min(repeated)} twice. Give a variant a YAML file under --config-dir.")
    if not all(isinstance(keys, dict) and keys.keys() <= {"model", "optimizer"} for keys in changes.values()):
        raise MlrlError(
            "A member's keys go under model or optimizer, as in +model.member_keys.lr.model.last_visit=false."
        )
    shared = {"optimizer": {key: value for key, value in optimizer.items() if value is not None}}
    shared |= {"protocol": config.get("protocol") or {}}  # which a member's file may refer to
    members = {}
    for name in names:
        own = OmegaConf.to_container(hydra.compose("train", [f"model={name}"]), resolve=False)
        assert isinstance(own, dict)
        if own["model"].get("name") == "ensemble":
            raise MlrlError("An ensemble cannot be among model.members. List its own members there.")
        merged = OmegaConf.merge({group: own[group] for group in ("model", "optimizer")}, shared, changes.get(name, {}))
        keys = cast(dict[str, Any], OmegaConf.to_container(merged, resolve=True))
        members[name] = {"model": keys["model"], "optimizer": keys["optimizer"]}
    return ensemble | {"members": names, "member_keys": members}


def with_keys_of_init(config: dict[str, Any], typed: Collection[str]) -> dict[str, Any]:
    """The config, with the saved model's own `model` keys and way of reading where `typed` does not name them."""
    keys = InitKeys.among(config)
    assert keys.init
    earlier, is_fixed = SavedModel.load(keys.init), keys.update == "recalibrate"
    tokenizer, layout, saved = earlier.card.tokenizer, earlier.card.layout, dict(earlier.module.hparams["model"])
    if config["model"]["name"] != saved["name"]:
        raise MlrlError(f"init holds a model={saved['name']}, which cannot become model={config['model']['name']}.")
    if config["data"]["name"] == "synthetic" != layout.get("data.name") and "data" not in typed:
        raise MlrlError("Say which patients init is to learn from, as in data=table data.path=visits.csv.")
    if is_fixed and not config["calibrate"]:
        raise MlrlError("update=recalibrate has nothing to do under calibrate=false. Leave one of them out.")
    reading: dict[str, Any] = {"max_visits": tokenizer.max_visits}
    if not tokenizer.clinical_score:  # which says itself what it reads
        reading |= {"detail": tokenizer.detailed, "code_level": tokenizer.code_level, "features": tokenizer.features}
    if "all" in layout.get("data.features", ()):  # of which another site may have more, or fewer
        reading["features"] = "all"
    if is_fixed and tokenizer.requires_visit_id:
        reading["require_visit_id"] = True
    if saved["name"] == "ensemble" and not is_fixed:  # whose members get the optimizer of their files again
        members = {name: {"model": keys["model"]} for name, keys in saved.pop("member_keys").items()}
        member_keys = OmegaConf.to_container(OmegaConf.merge(members, config["model"]["member_keys"]))
        config = config | {"model": config["model"] | {"member_keys": member_keys}}

    changed = dict(config)
    for group, own in (("model", saved), ("data", reading)):
        for name in (name for name in own if f"{group}.{name}" in typed and config[group][name] != own[name]):
            if (is_fixed and name != "features") or name in ("detail", "code_level"):
                raise MlrlError(f"The model of init has {group}.{name}={own[name]}, which cannot change. Leave it out.")
        inherited = {name: own[name] for name in own if f"{group}.{name}" not in typed and own[name] != A_FILE}
        changed[group] = config[group] | inherited
    if tokenizer.icd10_mapped and not changed["data"]["icd_map"]:
        if layout.get("data.icd_map") is not True:
            raise MlrlError("The model of init reads ICD-10 through a file. Give the same with data.icd_map=FILE.")
        changed["data"]["icd_map"] = True
    return changed


def with_code_lists(task: dict[str, Any]) -> dict[str, Any]:
    """The `task` keys, with its entries in place of each code set's file."""
    lists = {}
    for key in (key for key in keys_in(TASKS[task["name"]]) if task.get(key)):
        try:
            lists[key] = list(entries_of(task[key]))
        except ValueError as error:
            subject = f"task.{key}={task[key]}" if isinstance(task[key], str) else f"task.{key}"
            raise MlrlError(f"{subject}: {error}.") from None
    return task | lists
