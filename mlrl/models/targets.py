"""A kind of target brings the head that predicts it, its loss and its metrics. R is the number of logits."""

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import MetricCollection
from torchmetrics.classification import BinaryAUROC, BinaryAveragePrecision, BinaryF1Score

from mlrl.cohort.time_to_event import hazard_outcomes
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.histories import Histories
from mlrl.evaluation.censoring import known_outcomes
from mlrl.evaluation.link import Link
from mlrl.evaluation.threshold import choose_threshold, fixed_threshold
from mlrl.models.time_effects import Recurrence, TimeEffect

MOST_CELLS = 1_000_000  # pairs of a sample and a category that torchmetrics has to sort


def cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Summed over outcomes and averaged over the rest. `weights` is 0 where a target is unknown.

    logits: [..., T]. `targets` and `weights` broadcast to that shape.
    """
    losses = nn.functional.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
    return (losses * weights).sum(-1).mean()


class BinaryTarget:
    """A yes-or-no outcome, with one logit. A sigmoid of it is the same function as a softmax over two classes."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.link = Link.of(vocabulary.target)
        self.width = self.link.width  # R
        self.columns = 1  # the first of a Batch's targets that are its own

    def head(self, width: int) -> nn.Linear:
        return nn.Linear(width, self.width)

    def time_effect(self) -> TimeEffect | Recurrence:
        """A layer from a Batch to what is added to the head's logits."""
        return TimeEffect(self.width)

    def start(self, time_effect: TimeEffect | Recurrence, train: Histories) -> Tensor:
        """Gives that layer its starting weights, and returns the head's starting intercepts [R]."""
        return time_effect.fit(train)

    def probability(self, logits: Tensor) -> Tensor:
        """[B], on the CPU in float64: a float32 sigmoid saturates, and scores would tie."""
        return logits[:, 0].cpu().double().sigmoid()

    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """`logits` are [..., R]. `targets`, and `weights` with 0 where they are unknown, are [..., columns]."""
        return cross_entropy(logits, targets, weights)

    def judged(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities and the labels that the metrics compare."""
        return self.probability(logits), targets[:, 0].long()

    def threshold(self, rule: str, logits: Tensor, targets: Tensor) -> float:
        probability, label = self.judged(logits, targets)
        if not label.any():
            return fixed_threshold(rule)
        return choose_threshold(rule, label.bool().numpy(), probability.numpy())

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
        metrics, (probability, label) = self.metrics(threshold), self.judged(logits, targets)
        values = dict.fromkeys(map(str, metrics), float("nan"))
        if label.any() and not label.all():
            metrics.update(probability, label)
            values = {name: float(value) for name, value in metrics.compute().items()}
        own = targets[:, : self.columns].double()
        return values | {"loss": float(self.loss(logits[:, : self.width].double(), own, torch.ones(1)))}


class HorizonTarget(BinaryTarget):
    """A time to event. Its metrics are at the last horizon, among the samples whose outcome by then is known."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self.columns = 3

    def start(self, time_effect: TimeEffect | Recurrence, train: Histories) -> Tensor:
        """Logits of zero give the baseline."""
        return torch.zeros(self.width)

    def probability(self, logits: Tensor) -> Tensor:
        """[B, horizons]"""
        return torch.from_numpy(self.link.risks(logits.cpu().double().numpy()))

    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        link = self.link
        with torch.autocast(logits.device.type, enabled=False):
            chain = logits @ logits.new_tensor(link.basis) + logits.new_tensor(link.baseline)
        by_cause = hazard_outcomes(targets, targets.new_tensor([0, *link.spec.cuts]))[: link.causes]
        happened, at_risk = (torch.cat(parts, -1) for parts in zip(*by_cause, strict=True))
        return cross_entropy(chain, happened, at_risk * weights[..., :1])

    def judged(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        ((label, weight),) = known_outcomes(targets.numpy(), self.link.spec.horizons[-1:])
        is_known = torch.from_numpy(weight > 0)
        return self.probability(logits)[is_known, -1], torch.from_numpy(label)[is_known].long()


class CategoryTarget(BinaryTarget):
    """A yes or no for each category of diagnosis. Its metrics pool all categories."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self.width = self.columns = len(vocabulary.target.categories)

    def time_effect(self) -> Recurrence:
        return Recurrence(self.vocabulary)

    def probability(self, logits: Tensor) -> Tensor:
        """[B, categories]"""
        return logits.cpu().double().sigmoid()

    def judged(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """An even spread of the pairs of a sample and a category."""
        logits, label = logits.flatten(), targets.flatten().long()
        # A stride that shared a factor with the number of categories would always meet the same ones.
        stride = len(label) // MOST_CELLS + 1
        while np.gcd(stride, self.width) > 1:
            stride += 1
        return logits[::stride].double().sigmoid(), label[::stride]


TARGETS = {"yes_or_no": BinaryTarget, "horizons": HorizonTarget, "categories": CategoryTarget}
