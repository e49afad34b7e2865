"""MLRL+: an ensemble of narrow networks from MLRL's layers, made for forecasts with few outcomes.

It learns from every visit of the training patients, not only from the task's samples, by also predicting what else
happened to them. docs/models.md has the gain of each idea. M is the number of members and W their width.
"""

import copy
from dataclasses import replace
from typing import Any, Literal, get_args

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from mlrl import errors
from mlrl.cohort.outcomes import OUTCOMES, RELATED
from mlrl.cohort.target_spec import TargetKind
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule, Reads
from mlrl.models.attention import softmax_over_visits
from mlrl.models.base import Model, Output, Rate
from mlrl.models.embedding import sum_by_visit
from mlrl.models.layers import RECENCIES, at_steps, pool, recency
from mlrl.models.neural import OUTCOME, NeuralModel, TrainingStage
from mlrl.models.ops import Linear, batched_linear, full_precision
from mlrl.models.recurrent import BiLSTM
from mlrl.models.relatives import RelatedCodeEmbedding
from mlrl.models.targets import BinaryTarget, cross_entropy
from mlrl.registry import MODELS
from mlrl.sources.chapters import chapter_of
from mlrl.sources.measurements import is_test
from mlrl.sources.principal import split_principal
from mlrl.sources.records import DESTINATION

RETURN_WEIGHT = 0.3  # whether a patient ever returns is common, and would drown the rarer outcomes
FADING_DAYS = 60
ACTIVATIONS = {"relu": nn.functional.relu, "silu": nn.functional.silu}


class MemberLinear(nn.Module):
    """A linear layer for each member: [rows, M, inputs] to [rows, M, outputs]."""

    def __init__(self, members: int, inputs: int, outputs: int, scale: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-1, 1) * scale * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(members * outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.weight.shape[2] == 1:  # a batched product is several times slower for one output
            return (inputs * self.weight[..., 0]).sum(2, keepdim=True) + self.bias[:, None]
        bias = self.bias.view(len(self.weight), 1, -1)
        return batched_linear(inputs.transpose(0, 1), self.weight, bias).transpose(0, 1)


class Members(nn.Module):
    """The M networks, computed side by side."""

    dropout_rates: Tensor
    is_destination: Tensor

    def __init__(self, settings: MLRLPlus.Settings, vocabulary: Vocabulary, target: BinaryTarget) -> None:
        super().__init__()
        members, width = settings.members, settings.width
        self.shape = members, width
        self.own_logits = target.width
        self.activation = ACTIVATIONS[settings.activation]
        self.reads_peaks = settings.peaks
        rates = [_dropout_rate(token, settings) for token in vocabulary.tokens]
        is_destination = [token.startswith(f"{DESTINATION}:") for token in vocabulary.tokens]
        self.reads_destination = any(is_destination)
        self.register_buffer("dropout_rates", torch.tensor(rates))
        self.register_buffer("is_destination", torch.tensor(is_destination))
        self.embedding = RelatedCodeEmbedding(vocabulary, members * width, std=0.03, sharing=settings.sharing)
        self.visit_bias = nn.Parameter(torch.zeros(members * width))
        self.severity = MemberLinear(members, width, 1)
        self.lstm = BiLSTM(width // 2, members) if settings.lstm else None
        self.lstm_input = MemberLinear(members, width, 4 * width) if settings.lstm else None
        self.time = Linear(RECENCIES, members * width)
        self.attention = MemberLinear(members, width, 1)
        self.dropout = settings.dropout
        summary = (5 if settings.peaks else 3) * width + 3
        self.hidden = MemberLinear(members, summary, width)
        # It predicts the task's outcome too, and leaves death in the visit to `severity`.
        self.head = MemberLinear(members, summary + width, self.own_logits + len(_importance(settings)) - 1, scale=0)
        self.time_effect = target.time_effect()

    def visit_vectors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[V, M, W] without the discharge destination, which would give away a death in the visit, and with it."""
        codes = self.embedding(batch.distinct_tokens)
        rates, is_destination = self.dropout_rates[batch.tokens], self.is_destination[batch.tokens]
        weights = torch.ones_like(rates)
        if self.training:
            weights = _dropout_mask(like=weights, rate=rates)
        stay = sum_by_visit(codes, batch.token_rank, batch, weights * ~is_destination) + self.visit_bias
        stay = self.embedding.plus_numbers(stay, batch, weights)
        without = self.activation(stay).unflatten(1, self.shape)
        if not self.reads_destination:
            return without, without
        destination = sum_by_visit(codes, batch.token_rank, batch, weights * is_destination)
        return without, self.activation(stay + destination).unflatten(1, self.shape)

    def forward(self, batch: Batch) -> tuple[Tensor, Output]:
        """Each member's logits [B, M, outcomes], the task's first, and the members' joint output."""
        stays, visits = self.visit_vectors(batch)
        steps = at_steps(visits, batch)  # [S, M, W]
        states = steps
        if self.lstm and self.lstm_input:
            states = self.lstm(self.lstm_input(visits).flatten(1), batch).unflatten(1, self.shape)
        states = states + 0.1 * self.time(recency(batch)).unflatten(1, self.shape)
        attention = softmax_over_visits(self.attention(states).squeeze(2), batch)  # [S, M]
        # How likely each stay was to be fatal is learned from all deaths, and then read as a given.
        severity = at_steps(self.severity(stays), batch)  # [S, M, 1]
        died = severity.index_select(0, batch.last_step)
        summaries = [
            pool(attention[..., None] * states, batch),
            steps.index_select(0, batch.last_step),
            *(_levels_and_peaks(steps, batch) if self.reads_peaks else [0.3 * pool(steps, batch)]),
            batch.lengths.log()[:, None, None].expand_as(died),
            died.detach(),
            pool(severity.detach(), batch) / batch.lengths[:, None, None],
        ]
        patient = torch.cat(summaries, 2)  # [B, M, summary]

        kept = patient
        if self.training and self.dropout:  # one mask serves all members, since drawing it is a large part of a step
            kept = patient * _dropout_mask(patient[:, :1], self.dropout)
        head_input = torch.cat([self.activation(self.hidden(kept)), kept], 2)
        with torch.autocast(head_input.device.type, enabled=False):
            logits = self.head(head_input.to(self.head.weight.dtype))
        own = logits[..., : self.own_logits] + self.time_effect(batch)[:, None]
        output = Output(own.mean(1), patient.flatten(1), states.flatten(1), attention.mean(1))
        return torch.cat([own, died, logits[..., self.own_logits :]], 2), output


def _levels_and_peaks(steps: Tensor, batch: Batch) -> list[Tensor]:
    """Three of [B, M, W]: each unit's sum over all visits, its sum over recent ones, and its highest value."""
    faded = steps * torch.exp(-batch.days_back / FADING_DAYS)[:, None, None]
    sums = [pool(steps, batch), pool(faded, batch)]
    owner = batch.step_sample[:, None, None].expand_as(steps)
    peaks = torch.zeros_like(sums[0]).scatter_reduce(0, owner, full_precision(steps), "amax")
    # Sums grow like a logarithm, so that fifty visits do not count fifty times as much as one.
    return [*(total.clamp(min=0).log1p() - (-total).relu().log1p() for total in sums), peaks]


def _importance(settings: MLRLPlus.Settings) -> list[float]:
    """The weight in the loss of each of OUTCOMES and, if they have any, of the RELATED."""
    further = [settings.auxiliary * (RETURN_WEIGHT if outcome == "returns" else 1) for outcome in OUTCOMES]
    return [*further, *([settings.related] * len(RELATED) if settings.related else [])]


def _dropout_rate(token: str, settings: MLRLPlus.Settings) -> float:
    if is_test(token):
        return settings.test_dropout
    return settings.code_dropout if chapter_of(split_principal(token)[1]) else settings.field_dropout


def _dropout_mask(like: Tensor, rate: Tensor | float) -> Tensor:
    """Zero with the chance `rate`, and otherwise so large that its mean is one."""
    return (torch.rand_like(like) >= rate) / (1 - rate)


@MODELS.register("mlrl_plus")
class MLRLPlus(NeuralModel):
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
        # A format 1 model has none of these.
        activation: Literal["relu", "silu"] = "relu"
        peaks: bool = False
        related: NonNegativeFloat = 0
        l2: NonNegativeFloat = 0
        test_dropout: Rate = 0
        min_steps: PositiveInt = 1

    predicts = get_args(TargetKind)
    base_rates: Tensor
    importance: Tensor
    penalty_weight: Tensor
    prior: Tensor

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.learner = Members(settings, vocabulary, self.target)
        self.average = copy.deepcopy(self.learner)  # a moving average of the learner's weights, which does the scoring
        self.register_buffer("importance", torch.tensor([1.0] * self.target.width + _importance(settings)))
        self.register_buffer("base_rates", torch.zeros_like(self.importance))
        self.register_buffer("penalty_weight", torch.zeros(()), persistent=settings.l2 > 0)
        self.register_buffer("prior", torch.zeros(()), persistent=False)  # where that penalty pulls the code vectors
        # Where nearly every visit is a sample, the task's own targets are the further outcomes.
        self.reads: Reads = "samples" if vocabulary.target.categories else "visits"

    def initialise(self, data: CohortDataModule) -> None:
        """Each outcome starts at its base rate."""
        own, samples = self.target.width, len(data.train)
        self.base_rates[:own] = self.target.start(self.learner.time_effect, data.train)
        if self.reads == "visits":
            further = torch.as_tensor(data.every_visit.targets)[:, self.target.columns :]
            self.base_rates[own:] = further.nanmean(0).nan_to_num(0.5).logit(1e-4)[: len(self.importance) - own]
            samples = data.chances.sum()
        # As in a Bayesian prior, the penalty weighs less the more samples there are.
        self.penalty_weight.fill_(self.settings.l2 / (2 * self.settings.members * samples))
        self.average.load_state_dict(self.learner.state_dict())

    def start_from(self, earlier: Model, data: CohortDataModule, same_outcome: bool) -> None:
        super().start_from(earlier, data, same_outcome)
        if same_outcome:
            self.base_rates.copy_(earlier.get_buffer("base_rates"))
        self.learner.load_state_dict(self.average.state_dict())
        self.prior = self.learner.embedding.weight.detach().clone()

    def forward(self, batch: Batch) -> Output:
        _, output = self.average(batch)
        return replace(output, logits=output.logits + self.base_rates[: self.target.width])

    def loss(self, batch: Batch) -> Tensor:
        """Each member is judged alone, on whichever of a sample's outcomes are known."""
        logits, own, columns = self.learner(batch)[0] + self.base_rates, self.target.width, self.target.columns
        targets, known = batch.targets[:, None], batch.target_mask[:, None]
        loss = self.target.loss(logits[..., :own], targets[..., :columns], known[..., :columns])
        count = min(targets.shape[2] - columns, len(self.importance) - own)  # a user's loader may give the task's alone
        further, theirs = slice(own, own + count), slice(columns, columns + count)
        loss = loss + cross_entropy(
            logits[..., further], targets[..., theirs], known[..., theirs] * self.importance[further]
        )
        # Adam moves a rare code's vector as fast as a common one's. Only a penalty in the loss holds it back.
        return loss + self.penalty_weight * (self.learner.embedding.weight - self.prior).square().sum()

    def outcome_stage(self) -> TrainingStage:
        parameters = list(self.learner.parameters())
        return TrainingStage(OUTCOME, self.loss, parameters, reads=self.reads, min_steps=self.settings.min_steps)

    def optimizer_step(self, *arguments: Any, **keywords: Any) -> None:
        """After each step, the average moves towards the learner."""
        super().optimizer_step(*arguments, **keywords)
        steps_per_epoch = self.trainer.num_training_batches / self.trainer.accumulate_grad_batches
        window = min(self.global_step + 1, self.settings.averaged_epochs * steps_per_epoch)
        with torch.no_grad():
            for average, latest in zip(self.average.parameters(), self.learner.parameters(), strict=True):
                average.lerp_(latest, 1 / max(window, 1))

    def code_vectors(self) -> Tensor:
        return self.average.embedding(torch.arange(len(self.vocabulary), device=self.device))
