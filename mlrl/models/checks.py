"""Catching the usual slips in a new model before they give a wrong result."""

import numpy as np
import torch

from mlrl.data.datamodule import CohortDataModule
from mlrl.data.histories import Histories
from mlrl.errors import MlrlError
from mlrl.models.base import Model, Start
from mlrl.models.neural import NeuralModel

SAMPLES_LOOKED_AT, COMPARED_AT_EACH_END = 64, 3
TOLERANCE = 2e-3  # in log-odds; far above rounding


def initialise_checked(model: Model, data: CohortDataModule, start: Start | None = None) -> None:
    """Gives a new model its starting weights, and checks a neural one before any training is spent on it."""
    model.initialise(data)
    if start:
        # The earlier head fits only if its logits mean the same.
        model.start_from(
            start.model, data, start.same_outcome and start.model.vocabulary.target == data.vocabulary.target
        )
    if isinstance(model, NeuralModel):
        check_independence(model, data.val)


@torch.no_grad()
def check_independence(model: Model, histories: Histories) -> None:
    """Refuses a model whose score for a sample changes with the others in its batch, as when it reads the padding."""
    by_length = np.argsort(histories.lengths[:SAMPLES_LOOKED_AT], kind="stable")
    rows = np.union1d(by_length[:COMPARED_AT_EACH_END], by_length[-COMPARED_AT_EACH_END:])
    modes = {module: module.training for module in model.modules()}
    model.eval()
    together = model(histories[rows]).logits
    alone = torch.cat([model(histories[np.array([row])]).logits for row in rows])
    for module, training in modes.items():
        module.training = training
    remedy = "Check that it applies batch.code_mask and batch.visit_mask, and never divides by a count that is zero."
    if not (together.isfinite().all() and alone.isfinite().all()):
        raise MlrlError(f"A score of {type(model).__name__} is not finite. {remedy}")
    if not torch.allclose(together, alone, rtol=TOLERANCE, atol=TOLERANCE):
        raise MlrlError(f"{type(model).__name__} scores a sample differently alone and in a batch. {remedy}")
