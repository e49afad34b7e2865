"""A kind of target brings the head that predicts it, its loss and its metrics."""

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import MetricCollection
from torchmetrics.classification import BinaryAUROC, BinaryAveragePrecision, BinaryF1Score


class BinaryTarget:
    """Yes-or-no outcomes, each with one logit. A sigmoid of it is the same function as a softmax over two classes."""

    def head(self, width: int) -> nn.Linear:
        return nn.Linear(width, 1)

    def probability(self, logits: Tensor) -> Tensor:
        """[B] of the task's own outcome, on the CPU in float64: a float32 sigmoid saturates, and scores would tie."""
        return logits[:, 0].cpu().double().sigmoid()

    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Cross-entropy, summed over outcomes and averaged over the rest. `weights` is 0 where a target is unknown.

        logits: [..., T]. `targets` and `weights` broadcast to that shape.
        """
        losses = nn.functional.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
        return (losses * weights).sum(-1).mean()

    def metrics(self, threshold: float) -> MetricCollection:
        """For probabilities that are already gathered from all processes. F1 flags those of at least `threshold`."""
        just_below = float(np.nextafter(threshold, 0))
        return MetricCollection(
            {
                "auroc": BinaryAUROC(sync_on_compute=False),
                "auprc": BinaryAveragePrecision(sync_on_compute=False),
                "f1": BinaryF1Score(just_below, sync_on_compute=False),
            },
            compute_groups=False,
        )

    def measure(self, logits: Tensor, targets: Tensor, threshold: float) -> dict[str, float]:
        """The metrics and the loss of a whole split. With one outcome alone the metrics are NaN, not 0."""
        metrics, label = self.metrics(threshold), targets[:, 0]
        values = dict.fromkeys(map(str, metrics), float("nan"))
        if label.min() < label.max():
            metrics.update(self.probability(logits), label.long())
            values = {name: float(value) for name, value in metrics.compute().items()}
        return values | {"loss": float(self.loss(logits[:, :1].double(), label[:, None].double(), torch.ones(1)))}
