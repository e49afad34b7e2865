"""Writing out the parts of a config that lie in other files, so that a run keeps them whatever becomes of those."""

from typing import Any, cast

import hydra
from omegaconf import OmegaConf

from mlrl.cohort.code_entries import entries_of
from mlrl.cohort.code_sets import keys_in
from mlrl.errors import MlrlError
from mlrl.registry import TASKS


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
