"""Bringing the checkpoints of an interrupted format 1 run up to the present format."""

from pathlib import Path
from typing import Any

from torch import Tensor

from mlrl.models.neural import OUTCOME, NeuralModel
from mlrl.scoring.migration import weight_name_from_format_1, weights_from_format_1
from mlrl.training.checkpoints import SafeCheckpoints, best_checkpoint, last_checkpoint, read_checkpoint


def upgrade_checkpoints(model: NeuralModel, folder: Path) -> None:
    """Rewrites each checkpoint that is of format 1, which held no vocabulary."""
    for path in (best_checkpoint(folder), last_checkpoint(folder)):
        old = read_checkpoint(path) if path.exists() else None
        if old is None or "vocabulary" in old:
            continue
        name = model.hparams["model"]["name"]
        new = old | {
            "state_dict": weights_from_format_1(name, old["state_dict"]),
            "hyper_parameters": dict(model.hparams),
        }
        model.on_save_checkpoint(new)
        if "progress" in old:
            new["progress"] = {"rows": old["progress"]["epochs"], "stopping": old["progress"]["stage_finished"]}
            if old["progress"]["epochs"][-1]["stage"] != OUTCOME:  # format 1 set the base rate only after pretraining
                new["state_dict"]["head.bias"] = model.state_dict()["head.bias"]
            new["steps_due"] = {}
            new["optimizer_states"] = [_optimizer_state(model, old)]
        SafeCheckpoints().save_checkpoint(new, path)


def _optimizer_state(model: NeuralModel, old: dict[str, Any]) -> dict[str, Any]:
    """Adam's moments are stored by position. Each moves to where its weight stands now."""
    model_name, (saved,) = model.hparams["model"]["name"], old["optimizer_states"]
    stages = {stage.name: stage for stage in [*model.pretraining_stages(), model.outcome_stage()]}
    with model.in_stage(stages[old["progress"]["epochs"][-1]["stage"]]):
        groups = model.parameter_groups()
    name_of: dict[Tensor, str] = {weight: name for name, weight in model.named_parameters()}
    # Format 1 listed a stage's weights in the order of the state dict, except that Med2Vec's head came last.
    old_order = [weight_name_from_format_1(model_name, name) for name in old["state_dict"]]
    if model_name == "med2vec":
        old_order.sort(key=lambda name: name.startswith("head."))

    names = [[name_of[weight] for weight in group] for group in groups]
    position = {name: place for place, name in enumerate(names[0] + names[1])}
    old_names = [name for group in names for name in old_order if name in group]
    return {
        "state": {position[old_names[place]]: moments for place, moments in saved["state"].items()},
        "param_groups": [
            settings | {"params": [position[name] for name in group]}
            for settings, group in zip(saved["param_groups"], names, strict=True)
        ],
    }
