"""What goes into the logits past the encoder: how long ago the last visit was, or each diagnosis."""

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn
lazy from sklearn.linear_model import LogisticRegression

from mlrl.cohort.code_levels import at_level
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.histories import Histories
from mlrl.evaluation.logistic import logistic_fit
from mlrl.models.layers import ABSENCES, absence, sum_rows
from mlrl.sources.column import BLANK

RECURRENCES, SAMPLES_LOOKED_AT = 7, 5_000


class TimeEffect(nn.Module):
    """What the time since the last visit adds to the log-odds. At a visit's end, as at a discharge, that is nothing."""

    def __init__(self, logits: int) -> None:
        super().__init__()
        self.logits = logits
        self.weight = nn.Parameter(torch.zeros(ABSENCES))

    def forward(self, batch: Batch) -> Tensor:
        """[B, R], of which it moves the first."""
        effect = (absence(batch.days_since_visit) * self.weight).sum(1, keepdim=True)
        return nn.functional.pad(effect, (0, self.logits - 1))

    @torch.no_grad()
    def fit(self, train: Histories) -> Tensor:
        """Starts at the best prediction of the label from this time alone, and returns its intercept [1]."""
        days, label = torch.from_numpy(train.days_since_visit), train.label
        if days.min() == days.max():
            return torch.tensor([label.mean()]).logit()
        fitted = LogisticRegression().fit(absence(days).numpy(), label)
        self.weight.copy_(torch.from_numpy(fitted.coef_[0]))
        return torch.from_numpy(fitted.intercept_)


class Recurrence(nn.Module):
    """What it adds to a category's log-odds that the patient has had it, often or lately.

    A patient vector is too narrow to list every earlier diagnosis, and most diagnoses are repeats.
    """

    category: Tensor

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        position = {name: number for number, name in enumerate(vocabulary.target.categories)}
        category = [position.get(at_level(token, "category"), BLANK) for token in vocabulary.tokens]
        self.register_buffer("category", torch.tensor(category), persistent=False)
        self.shared = nn.Parameter(torch.zeros(RECURRENCES))
        self.own = nn.Parameter(torch.zeros(len(position), RECURRENCES))

    def forward(self, batch: Batch) -> Tensor:
        """[B, categories]"""
        cells, features = self.repeats(batch)
        effects = (features * (self.shared + self.own.index_select(0, cells % len(self.own)))).sum(1)
        return sum_rows(effects, cells, len(batch) * len(self.own)).view(len(batch), -1)

    def repeats(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The cells of the flattened [B, categories] whose sample has had that category, and [cells, RECURRENCES]."""
        # Each mention of a category in each step.
        sizes = batch.visit_offsets.diff()[batch.step_visit]
        step = torch.repeat_interleave(sizes)
        shift = batch.visit_offsets[batch.step_visit] - (sizes.cumsum(0) - sizes)
        category = self.category[batch.tokens[torch.arange(len(step), device=step.device) + shift[step]]]
        step, category = step[category != BLANK], category[category != BLANK]

        cells, cell = torch.unique(batch.step_sample[step] * len(self.own) + category, return_inverse=True)
        steps_back, days_back = batch.steps_back[step], batch.days_back[step].float()
        ages = torch.stack([0 * days_back, steps_back / 0.7, steps_back / 4, days_back / 14, days_back / 120], 1)
        counts = sum_rows(torch.exp(-ages), cell, len(cells))
        share = counts[:, :1] / batch.lengths[cells // len(self.own), None]
        return cells, torch.cat([torch.ones_like(share), share.clamp(max=1), counts.log1p()], 1)

    @torch.no_grad()
    def fit(self, train: Histories) -> Tensor:
        """Starts at the best prediction from repeats alone, and returns each category's log-odds of being new."""
        parts, new, chances = [], torch.zeros(len(self.own)), torch.zeros(len(self.own))
        for batch in train.thinned(SAMPLES_LOOKED_AT).batches():
            cells, features = self.repeats(batch)
            parts.append((cells % len(self.own), features, batch.targets.flatten()[cells]))
            could_be_new = torch.ones_like(batch.targets).put_(cells, torch.zeros(len(cells)))
            new, chances = new + (batch.targets * could_be_new).sum(0), chances + could_be_new.sum(0)
        # A few samples hardly show a rare category, so the rate among all of them lends one event.
        assert train.targets is not None
        overall = (np.asarray(train.targets.sum(0)).ravel() + 1) / (len(train) + 2)
        intercepts = logit((new.numpy() + 1) / (chances.numpy() + 1 / overall))
        category, design, label = (torch.cat(part).numpy() for part in zip(*parts, strict=True))
        self.shared.copy_(torch.from_numpy(logistic_fit(label, design.astype(float), intercepts[category], penalty=1)))
        return torch.from_numpy(intercepts)
