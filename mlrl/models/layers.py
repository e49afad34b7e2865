"""Layers that the models share. They work on a Batch's flat lists, so nothing is computed on padding."""

from typing import Literal

import torch
from torch import Tensor, nn

from mlrl.cohort.vocabulary import UNKNOWN
from mlrl.data.batch import Batch
from mlrl.errors import MlrlError
from mlrl.models.leave_one_out import sums_without_each_code
from mlrl.models.ops import Linear, attend_within_sets, batched_linear, full_precision, linear, rows_per_product

Pooling = Literal["sum", "mean"]
RECENCIES = 8
FORGET_BIAS = 2.0


def code_table(vocabulary_size: int, width: int, std: float) -> nn.Parameter:
    """The unknown entry starts at zero: training seldom meets it, and noise there would move scores."""
    table = torch.randn(vocabulary_size, width) * std
    table[UNKNOWN] = 0
    return nn.Parameter(table)


def sum_rows(values: Tensor, owner: Tensor, owners: int) -> Tensor:
    values = full_precision(values)
    return values.new_zeros(owners, *values.shape[1:]).index_add_(0, owner, values)


def multi_hot_times(table: Tensor, batch: Batch, weights: Tensor | None = None) -> Tensor:
    """Each visit's multi-hot vector times `table`, as the sum of its codes' rows: [V, width]."""
    return nn.functional.embedding_bag(
        batch.tokens, table, batch.visit_offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


def kept_codes(batch: Batch, rate: float, training: bool) -> Tensor | None:
    """Dropout of whole codes, as weights for `multi_hot_times`."""
    return (
        nn.functional.dropout(torch.ones(len(batch.tokens), device=batch.tokens.device), rate)
        if training and rate
        else None
    )


def at_steps(visits: Tensor, batch: Batch) -> Tensor:
    return visits.index_select(0, batch.step_visit)


def pool(steps: Tensor, batch: Batch, pooling: Pooling = "sum") -> Tensor:
    total = sum_rows(steps, batch.step_sample, len(batch))
    return total if pooling == "sum" else total / batch.lengths[:, None]


def recency(batch: Batch) -> Tensor:
    """[S, RECENCIES]: how recent each step is, decaying over 0.5 to 32 visits and over 15 to 960 days."""
    scales = 4.0 ** torch.arange(RECENCIES // 2, device=batch.days_back.device)
    return (
        torch.cat([batch.steps_back[:, None] / (0.5 * scales), batch.days_back[:, None] / (15 * scales)], 1).neg().exp()
    )


def softmax_over_visits(scores: Tensor, batch: Batch) -> Tensor:
    """[S, rows] scores to weights that sum to one within each sample."""
    scores = full_precision(scores)
    owner = batch.step_sample[:, None].expand_as(scores)
    highest = scores.new_zeros(len(batch), scores.shape[1]).scatter_reduce(
        0, owner, scores.detach(), "amax", include_self=False
    )
    weights = (scores - highest.index_select(0, batch.step_sample)).exp()
    return weights / pool(weights, batch).index_select(0, batch.step_sample)


def checked_heads(width: int, heads: int) -> int:
    if width % heads:
        raise MlrlError(f"model.width={width} must be a multiple of model.heads={heads}.")
    return heads


class CodeAttention(nn.Module):
    """The codes of one visit attend to each other, and are then summed."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = checked_heads(width, heads)
        self.qkv = Linear(width, 3 * width, bias=False)
        self.w_o = Linear(width, width, bias=False)
        self.w_c = Linear(width, width)

    def forward(self, embeddings: Tensor, batch: Batch) -> Tensor:
        """[U, width] to each code's joined heads [K, width]."""
        # Q, K and V depend on the code alone, so each distinct code is projected once.
        return attend_within_sets(self.qkv(embeddings), batch.token_rank, batch.visit_groups, self.heads)

    def sum_codes(self, joined: Tensor, batch: Batch) -> Tensor:
        """The sum of ReLU(W_c W_O joined + b_c) over each visit's codes: [V, width]."""
        visits = joined.new_zeros(batch.visit_count, joined.shape[1])
        few = len(joined) < joined.shape[1]
        joined, weight = (self.w_o(joined), self.w_c.weight) if few else (joined, self._both_weights())
        rows = rows_per_product(weight)
        # A chunk stays in the cache from the product to the sum, and again on the way back.
        for chunk, owner in zip(joined.split(rows), batch.token_visit.split(rows), strict=True):
            visits.index_add_(0, owner, full_precision(linear(chunk, weight, self.w_c.bias).relu_()))
        return visits

    def sums_without_each_code(self, embeddings: Tensor, batch: Batch) -> Tensor:
        """[U, width] to [K, width]"""
        return sums_without_each_code(self.qkv(embeddings), batch, self.heads, self._both_weights(), self.w_c.bias)

    def _both_weights(self) -> Tensor:
        """Nothing nonlinear lies between W_O and W_c, so their product does the work of both."""
        return linear(self.w_c.weight, self.w_o.weight.T)


class BiLSTM(nn.Module):
    """The recurrence of a bidirectional LSTM. Its input weights are the caller's, applied once per distinct visit.

    Reversing each history gives the backward direction the same packed shape as the forward one, so one loop runs both,
    and with them any further independent `copies`.
    """

    def __init__(self, hidden: int, copies: int = 1) -> None:
        super().__init__()
        self.copies = copies
        self.recurrent = nn.Parameter(
            torch.empty(2 * copies, hidden, 4 * hidden).uniform_(-(hidden**-0.5), hidden**-0.5)
        )

    def forward(self, projected: Tensor, batch: Batch) -> Tensor:
        """[V, copies * 2 directions * (input, forget, output, cell) * hidden] to H [S, copies * 2 * hidden]."""
        states: list[Tensor] = []
        cell = torch.empty(0)
        for gates in packed_inputs(projected, batch.step_visit[batch.packed].repeat(self.copies, 1), batch):
            running = gates.shape[1]
            if states:  # the first state is zero, and needs no product
                gates = batched_linear(states[-1][:, :running], self.recurrent, gates)
            enter, forget, leave, candidate = gates.chunk(4, 2)
            entering = enter.sigmoid() * candidate.tanh()
            cell = torch.addcmul(entering, forget.sigmoid(), cell[:, :running]) if states else entering
            states.append(leave.sigmoid() * cell.tanh())
        return unpack(states, batch.unpacked.repeat(self.copies, 1))


def gate_biases(hidden: int) -> nn.Parameter:
    """For BiLSTM's input. The forget gates start open, so that the cells add visits up from the first step."""
    return nn.Parameter(torch.tensor([0.0, FORGET_BIAS, 0.0, 0.0]).repeat_interleave(hidden).repeat(2))


class MultiHotBiLSTM(nn.Module):
    """A bidirectional LSTM whose input is the visit's multi-hot vector, which is never built."""

    def __init__(self, vocabulary_size: int, hidden: int, code_dropout: float) -> None:
        super().__init__()
        self.code_dropout = code_dropout
        self.input_weight = code_table(vocabulary_size, 8 * hidden, 0.04)
        self.input_bias = gate_biases(hidden)
        self.recurrence = BiLSTM(hidden)

    def forward(self, batch: Batch) -> Tensor:
        kept = kept_codes(batch, self.code_dropout, self.training)
        return self.recurrence(multi_hot_times(self.input_weight, batch, kept) + self.input_bias, batch)


def packed_inputs(projected: Tensor, visits: Tensor, batch: Batch) -> tuple[Tensor, ...]:
    """Each moment's inputs [networks, running samples, gates], for networks that read `visits` [networks, S]."""
    networks = len(visits)
    rows = networks * visits + torch.arange(networks, device=visits.device)[:, None]
    inputs = projected.reshape(networks * len(projected), -1).index_select(0, rows.flatten())
    return inputs.unflatten(0, (networks, -1)).split(batch.packed_sizes, 1)


def unpack(states: list[Tensor], unpacked: Tensor) -> Tensor:
    """The networks' states, joined and back in step order: [S, networks * hidden]."""
    networks, steps = unpacked.shape
    rows = unpacked + steps * torch.arange(networks, device=unpacked.device)[:, None]
    return torch.cat(states, 1).flatten(0, 1).index_select(0, rows.T.flatten()).view(steps, -1)


class StructuredAttention(nn.Module):
    """A = softmax(W_2 tanh(W_1 H^T)) over a sample's visits, a row for each hop (Lin et al. 2017)."""

    def __init__(self, width: int, attention_width: int, hops: int) -> None:
        super().__init__()
        self.w_1 = Linear(width, attention_width, bias=False)
        self.w_2 = Linear(attention_width, hops, bias=False)
        self.hop_weights = nn.Parameter(torch.full((hops,), 1 / hops))

    def forward(self, states: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The patient vector [B, width], each visit's mean weight [S], and the mean of |A A^T - I|^2."""
        attention = softmax_over_visits(self.w_2(self.w_1(states).tanh()), batch)
        # Combining the rows of A H equals weighting H by the combined rows of A.
        patient = pool((attention * self.hop_weights).sum(1, keepdim=True) * states, batch)
        overlap = pool(attention[:, :, None] * attention[:, None], batch)
        penalty = (overlap - torch.eye(attention.shape[1], device=overlap.device)).square().sum((1, 2)).mean()
        return patient, attention.mean(1), penalty


def sample_codes(batch: Batch, vocabulary_size: int, count: int) -> tuple[Tensor, Tensor]:
    """Codes and weights whose weighted sum of any function estimates its sum over the vocabulary, without bias.

    Half are drawn evenly and half from the batch, since common codes make up most of such a sum.
    """
    device = batch.tokens.device
    if vocabulary_size <= count:
        return torch.arange(vocabulary_size, device=device), torch.ones(vocabulary_size, device=device)
    seen = sum_rows(torch.ones(len(batch.tokens), device=device), batch.tokens, vocabulary_size)
    chance = seen / max(len(batch.tokens), 1) + 1 / vocabulary_size
    codes = torch.multinomial(chance, count, replacement=True)
    return codes, chance.sum() / (count * chance[codes])
