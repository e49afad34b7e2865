"""MLRL+: an ensemble of narrow networks from MLRL's layers, made for forecasts with few outcomes.

It learns from every visit of the training patients, not only from the task's samples, by also predicting what else
happened to them. docs/models.md has the ablation. M is the number of members and W their width.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, embedding_bag

from mlrl import errors
from mlrl.cohort.outcomes import OUTCOMES
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortData
from mlrl.models.base import Descent, ExactFit, Model, Output, Rate
from mlrl.models.layers import RECENCIES, BiLSTM, at_steps, code_table, pool, recency, softmax_over_visits
from mlrl.models.ops import Linear, batched_linear
from mlrl.models.relatives import relatives
from mlrl.sources.chapters import chapter_of
from mlrl.sources.records import DESTINATION

RETURN_WEIGHT = 0.3  # whether a patient ever returns is common, and would drown the rarer outcomes


class MemberLinear(nn.Module):
    """A linear layer for each member: [rows, M, inputs] to [rows, M, outputs]."""

    def __init__(self, members: int, inputs: int, outputs: int, scale: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-1, 1) * scale * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(members * outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        bias = self.bias.view(len(self.weight), 1, -1)
        return batched_linear(inputs.transpose(0, 1), self.weight, bias).transpose(0, 1)


class Ensemble(nn.Module):
    rows: Tensor
    shares: Tensor
    dropout_rates: Tensor
    is_destination: Tensor

    def __init__(self, settings: "MLRLPlus.Settings", vocabulary: Vocabulary) -> None:
        super().__init__()
        members, width = self.shape = settings.members, settings.width
        rows, shares, size = relatives(vocabulary)
        shares[:, 1:] *= settings.sharing
        rates = [settings.code_dropout if chapter_of(token) else settings.field_dropout for token in vocabulary.tokens]
        destinations = [token.startswith(f"{DESTINATION}:") for token in vocabulary.tokens]
        for name, values in {
            "rows": rows,
            "shares": shares,
            "dropout_rates": rates,
            "is_destination": destinations,
        }.items():
            self.register_buffer(name, torch.as_tensor(values))
        self.table = code_table(size, members * width, 0.03)
        self.visit_bias = nn.Parameter(torch.zeros(members * width))
        self.severity = MemberLinear(members, width, 1)
        self.lstm = BiLSTM(width // 2, members) if settings.lstm else None
        self.lstm_input = MemberLinear(members, width, 4 * width) if settings.lstm else None
        self.time = Linear(RECENCIES, members * width)
        self.attention = MemberLinear(members, width, 1)
        self.dropout = settings.dropout
        self.hidden = MemberLinear(members, 3 * width + 3, width)
        self.head = MemberLinear(members, 4 * width + 3, len(OUTCOMES), scale=0)

    def code_vectors(self, tokens: Tensor | slice) -> Tensor:
        return embedding_bag(self.rows[tokens], self.table, mode="sum", per_sample_weights=self.shares[tokens])

    def visit_vectors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[V, M, W] without the discharge destination, which would give away a death in the visit, and with it."""
        codes, is_destination = self.code_vectors(batch.distinct_tokens), self.is_destination[batch.tokens]
        rates = self.dropout_rates[batch.tokens] * self.training
        kept = (torch.rand_like(rates) >= rates) / (1 - rates) if self.training else rates + 1
        stay, destination = (
            embedding_bag(
                batch.token_rank,
                codes,
                batch.visit_offsets,
                mode="sum",
                per_sample_weights=kept * part,
                include_last_offset=True,
            )
            for part in (~is_destination, is_destination)
        )
        stay = stay + self.visit_bias
        return stay.relu().unflatten(1, self.shape), (stay + destination).relu().unflatten(1, self.shape)

    def forward(self, batch: Batch) -> tuple[Tensor, Output]:
        """The logits [B, M, 1 + OUTCOMES], the task's first, and the ensemble's output."""
        stays, visits = self.visit_vectors(batch)
        states = steps = at_steps(visits, batch)
        if self.lstm and self.lstm_input:
            states = self.lstm(self.lstm_input(visits).flatten(1), batch).unflatten(1, self.shape)
        states = states + 0.1 * self.time(recency(batch)).unflatten(1, self.shape)
        attention = softmax_over_visits(self.attention(states).squeeze(2), batch)
        # How likely each stay was to be fatal is learned from all deaths, and then read as a given.
        severity = at_steps(self.severity(stays), batch)
        died = severity.index_select(0, batch.last_step)
        patient = torch.cat(
            [
                pool(attention[..., None] * states, batch),
                steps.index_select(0, batch.last_step),
                0.3 * pool(steps, batch),
                batch.lengths.log()[:, None, None].expand_as(died),
                died.detach(),
                pool(severity.detach(), batch) / batch.lengths[:, None, None],
            ],
            2,
        )
        read = patient
        if self.training and self.dropout:  # one mask serves all members, since drawing it is a large part of a step
            read = patient * ((torch.rand_like(patient[:, :1]) >= self.dropout) / (1 - self.dropout))
        read = torch.cat([self.hidden(read).relu(), read], 2)
        with torch.autocast(read.device.type, enabled=False):
            logits = self.head(read.float())
        output = Output(logits[..., 0].mean(1), patient.flatten(1), states.flatten(1), attention.mean(1))
        return torch.cat([logits[..., :1], died, logits[..., 1:]], 2), output


class MLRLPlus(Model):
    class Settings(errors.Settings):
        members: PositiveInt
        width: int = Field(gt=0, multiple_of=2)
        lstm: bool
        sharing: NonNegativeFloat
        auxiliary: NonNegativeFloat
        code_dropout: Rate
        field_dropout: Rate
        dropout: Rate
        averaged_epochs: NonNegativeFloat

    base_rates: Tensor
    importance: Tensor

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.learner = Ensemble(settings, vocabulary)
        self.average = copy.deepcopy(self.learner)  # a moving average of the learner's weights, which does the scoring
        weights = [settings.auxiliary * (RETURN_WEIGHT if outcome == "returns" else 1) for outcome in OUTCOMES]
        self.register_buffer("importance", torch.tensor([1.0, *weights]))
        self.register_buffer("base_rates", torch.zeros(1 + len(OUTCOMES)))

    def forward(self, batch: Batch) -> Output:
        output = self.average(batch)[1]
        return replace(output, logit=output.logit + self.base_rates[0])

    def loss(self, batch: Batch) -> Tensor:
        """Each member is judged alone, on whichever of a visit's outcomes are known."""
        logits = self.learner(batch)[0] + self.base_rates
        targets = torch.cat([batch.label[:, None], batch.outcomes], 1)[:, None]
        losses = binary_cross_entropy_with_logits(logits, targets.nan_to_num().expand_as(logits), reduction="none")
        return (losses * (~targets.isnan() * self.importance)).sum(2).mean()

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        steps = min(self.global_step, self.settings.averaged_epochs * self.trainer.num_training_batches)
        for average, latest in zip(self.average.parameters(), self.learner.parameters(), strict=True):
            average.lerp_(latest, 1 / max(steps, 1))

    def start_at_base_rates(self, data: CohortData) -> None:
        visits = data.every_visit()
        targets = torch.from_numpy(np.column_stack([np.asarray(visits.label), np.asarray(visits.outcomes)]))
        self.base_rates.copy_(targets.nanmean(0).nan_to_num(0.5).logit(1e-4))

    def stages(self) -> list[ExactFit | Descent]:
        return [
            ExactFit(self.start_at_base_rates),
            Descent("outcome", self.loss, list(self.learner.parameters()), "visits"),
        ]

    def code_vectors(self) -> Tensor:
        return self.average.code_vectors(slice(None))


MODEL = MLRLPlus
