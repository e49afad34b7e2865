"""The `model/` folder: all that scoring needs, as JSON and safetensors."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch

from mlrl.arrays import Array
from mlrl.cohort.task import Task
from mlrl.cohort.tasks import build_task
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.histories import Histories
from mlrl.errors import MlrlError
from mlrl.files import read_json, replacing, write_json
from mlrl.isolation import own_random_state
from mlrl.models import build_model
from mlrl.models.base import Model, check_finite
from mlrl.results import Result
from mlrl.scoring.card import FORMAT, ModelCard
from mlrl.scoring.migration import card_from_format_1, weights_from_format_1
from mlrl.stored import read_result

CARD, WEIGHTS = "model.json", "weights.safetensors"


@dataclass(frozen=True)
class SavedModel:
    """A frozen module, and the card that says how to feed it and how to read its scores."""

    card: ModelCard
    module: Model

    @cached_property
    def task(self) -> Task:
        return build_task(self.card.task)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.card.tokenizer.vocabulary

    def risks(self, histories: Histories) -> Array:
        """[samples, horizons], or one column for a yes-or-no outcome. They are calibrated."""
        return self.module.target.link.risks(self.card.calibration.scaled(logits_of(self.module, histories)))

    def probabilities(self, histories: Histories) -> Array:
        """[samples] the last of `risks`, which is the one that is explained."""
        return self.risks(histories)[:, -1]

    def log_odds(self, logits: Array) -> Array:
        """[samples] of that risk, from the module's logits."""
        return self.module.target.link.log_odds(self.card.calibration.scaled(logits))

    def _serialised(self) -> tuple[dict[str, Any], bytes]:
        # Copies, since safetensors refuses two names for one tensor, as tied weights have.
        weights = {
            name: value.detach().clone(memory_format=torch.contiguous_format)
            for name, value in self.module.state_dict().items()
        }
        return self.card.model_dump(mode="json"), safetensors.torch.save(weights)

    def checksum(self) -> str:
        return _checksum(*self._serialised())

    def save(self, folder: Path) -> None:
        card, weights = self._serialised()
        with replacing(folder / WEIGHTS, private=False) as draft:
            draft.write_bytes(weights)
        write_json(folder / CARD, {"format": FORMAT, "sha256": _checksum(card, weights), **card})

    @classmethod
    def load(cls, path: Path) -> Self:
        """`path` is a run folder or its model/ folder."""
        folder = path / "model" if (path / "model").is_dir() else path
        if not (folder / CARD).exists():
            raise MlrlError(
                f"{path} holds no saved model ({CARD}). Give a finished run's folder, or its model/ folder."
            )
        damaged = MlrlError(f"The model in {folder} is damaged or incomplete. Copy the whole folder again.")
        card = read_json(folder / CARD)
        if not isinstance(card, dict) or not isinstance(card.get("format"), int):
            raise damaged
        if (version := card.pop("format")) > FORMAT:
            raise MlrlError(
                f"The model in {folder} has format {version}; this mlrl reads up to {FORMAT}. Upgrade mlrl."
            )
        try:
            weights = (folder / WEIGHTS).read_bytes()
        except OSError:
            raise damaged from None
        if card.pop("sha256", None) != _checksum(card, weights):
            raise damaged
        state = safetensors.torch.load(weights)
        if version == 1:
            card = card_from_format_1(card, _own_result(folder, card))
            state = weights_from_format_1(card["model"]["name"], state)
        parsed = ModelCard.parse(card, CARD)
        with own_random_state():
            module = build_model(parsed.model, parsed.tokenizer.vocabulary)
        try:
            module.load_state_dict(state)
        except RuntimeError as error:
            raise MlrlError(
                f"The weights in {folder} do not fit model={parsed.model['name']}. Use its plug-in as it was at "
                f"training. {error}"
            ) from None
        return cls(parsed, module.requires_grad_(False).eval())


def logits_of(model: Model, histories: Histories) -> Array:
    """[samples, R]"""
    return np.concatenate([np.empty((0, model.target.width)), *logits_in_parts(model, histories)])


@torch.inference_mode()
def logits_in_parts(model: Model, histories: Histories) -> Iterator[Array]:
    """The same, batch after batch."""
    for batch in histories.batches():
        logits = model(batch).logits
        check_finite(logits, "A score")
        yield logits.numpy()


def _own_result(folder: Path, card: dict[str, Any]) -> Result | None:
    """The result of the run that saved the model in `folder`, if the model still lies in that run's folder."""
    try:
        result = read_result(folder.absolute().parent)
    except MlrlError:
        return None
    return result if result["threshold"] == card["threshold"] and not result.get("external") else None


def _checksum(card: dict[str, Any], weights: bytes) -> str:
    return hashlib.sha256(json.dumps(card, sort_keys=True).encode() + weights).hexdigest()
