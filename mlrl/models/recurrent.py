"""Recurrent layers over a sample's visits.

The caller applies the input weights, once for each distinct visit, and passes the result as `projected`. On CUDA
PyTorch's own layers do the rest. Elsewhere a loop runs all directions and copies at once, which docs/speed.md times.
"""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils.rnn import PackedSequence

from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.embedding import CodeEmbedding
from mlrl.models.ops import batched_linear

FORWARD, BACKWARD = 0, 1  # in time
FORGET_BIAS = 2.0


def uses_stock_layers(values: Tensor) -> bool:
    return values.is_cuda


def recurrent_weights(networks: int, hidden: int, gates: int) -> nn.Parameter:
    bound = hidden**-0.5
    return nn.Parameter(torch.empty(networks, hidden, gates * hidden).uniform_(-bound, bound))


def gate_biases(hidden: int) -> nn.Parameter:
    """For BiLSTM's input. The forget gates start open, so that the cells add visits up from the first step."""
    return nn.Parameter(torch.tensor([0.0, FORGET_BIAS, 0.0, 0.0]).repeat_interleave(hidden).repeat(2))


class BiLSTM(nn.Module):
    """A bidirectional LSTM, or several independent `copies` of one."""

    def __init__(self, hidden: int, copies: int = 1) -> None:
        super().__init__()
        self.copies = copies
        self.recurrent = recurrent_weights(2 * copies, hidden, gates=4)

    def forward(self, projected: Tensor, batch: Batch) -> Tensor:
        """[V, copies * 2 directions * (input, forget, output, cell) * hidden] to H [S, copies * 2 * hidden]."""
        directions = [FORWARD, BACKWARD] * self.copies
        if uses_stock_layers(projected):
            networks = zip(projected.chunk(len(directions), 1), self.recurrent, directions, strict=True)
            states = [_stock(nn.LSTM, _cell_third(x), _cell_third(w), None, way, batch) for x, w, way in networks]
            return torch.cat(states, 1)
        states, cell = [], torch.empty(0)
        for gates in _packed_inputs(projected, directions, batch):
            running = gates.shape[1]
            if states:  # the first state and cell are zero
                gates = batched_linear(states[-1][:, :running], self.recurrent, gates)
            input_gate, forget_gate, output_gate, candidate = gates.chunk(4, 2)
            written = input_gate.sigmoid() * candidate.tanh()
            cell = torch.addcmul(written, forget_gate.sigmoid(), cell[:, :running]) if states else written
            states.append(output_gate.sigmoid() * cell.tanh())
        return _unpack(states, directions, batch)


class MultiHotBiLSTM(nn.Module):
    """A bidirectional LSTM whose input is the visit's multi-hot vector, which is never built."""

    def __init__(self, vocabulary: Vocabulary, hidden: int, code_dropout: float) -> None:
        super().__init__()
        self.code_dropout = code_dropout
        self.embedding = CodeEmbedding(vocabulary, 8 * hidden, std=0.04)  # the input weights
        self.input_bias = gate_biases(hidden)
        self.recurrence = BiLSTM(hidden)

    def forward(self, batch: Batch) -> Tensor:
        """[S, 2 * hidden]"""
        projected = self.embedding.sum_by_visit(batch, self.code_dropout) + self.input_bias
        return self.recurrence(projected, batch)


def reverse_time_grus(projected: Tensor, recurrent: Tensor, bias: Tensor, batch: Batch) -> Tensor:
    """The states [S, networks * hidden] of GRUs that read from the last visit to the first.

    projected: [V, networks * (reset, update, candidate) * hidden].
    recurrent: [networks, hidden, 3 * hidden], with its `bias` [networks, 1, 3 * hidden].
    """
    directions = [BACKWARD] * len(recurrent)
    if uses_stock_layers(projected):
        networks = zip(projected.chunk(len(directions), 1), recurrent, bias[:, 0], strict=True)
        return torch.cat([_stock(nn.GRU, x, w, b, BACKWARD, batch) for x, w, b in networks], 1)
    states: list[Tensor] = []
    for inputs in _packed_inputs(projected, directions, batch):
        if states:
            previous = states[-1][:, : inputs.shape[1]]
            recalled = batched_linear(previous, recurrent, bias)
        else:
            previous, recalled = inputs.new_zeros(()), bias
        new_reset, new_update, new_candidate = inputs.chunk(3, 2)
        old_reset, old_update, old_candidate = recalled.chunk(3, 2)
        reset_gate = (new_reset + old_reset).sigmoid()
        update_gate = (new_update + old_update).sigmoid()
        candidate = torch.addcmul(new_candidate, reset_gate, old_candidate).tanh()
        states.append(torch.addcmul(candidate, update_gate, previous - candidate))
    return _unpack(states, directions, batch)


def _packed_inputs(projected: Tensor, directions: list[int], batch: Batch) -> tuple[Tensor, ...]:
    """Each moment's inputs [networks, running samples, gates]. A reversed history packs into the same shape."""
    networks = len(directions)
    visits = batch.step_visit[torch.stack([batch.packed[direction] for direction in directions])]
    rows = networks * visits + torch.arange(networks, device=visits.device)[:, None]
    inputs = projected.reshape(networks * len(projected), -1).index_select(0, rows.flatten())
    return inputs.unflatten(0, (networks, -1)).split(batch.packed_sizes, 1)


def _unpack(states: list[Tensor], directions: list[int], batch: Batch) -> Tensor:
    """The networks' states, joined and back in step order: [S, networks * hidden]."""
    unpacked = torch.stack([batch.unpacked[direction] for direction in directions])
    networks, steps = unpacked.shape
    rows = unpacked + steps * torch.arange(networks, device=unpacked.device)[:, None]
    return torch.cat(states, 1).flatten(0, 1).index_select(0, rows.T.flatten()).view(steps, -1)


def _cell_third(gates: Tensor) -> Tensor:
    """nn.LSTM orders its gates input, forget, cell, output."""
    input_gate, forget_gate, output_gate, candidate = gates.chunk(4, -1)
    return torch.cat([input_gate, forget_gate, candidate, output_gate], -1)


def _stock(
    kind: type[nn.LSTM | nn.GRU],
    projected: Tensor,
    recurrent: Tensor,
    bias: Tensor | None,
    direction: int,
    batch: Batch,
) -> Tensor:
    """One network's states [S, hidden] from PyTorch's layer, whose own input weights are the identity."""
    hidden, gates = recurrent.shape
    weights = {
        "weight_ih_l0": torch.eye(gates, device=recurrent.device, dtype=recurrent.dtype),
        "bias_ih_l0": recurrent.new_zeros(gates),
        # These two are copies, since cuDNN moves the weights that it is given into a buffer of its own.
        "weight_hh_l0": recurrent.T.clone(memory_format=torch.contiguous_format),
        "bias_hh_l0": recurrent.new_zeros(gates) if bias is None else bias.clone(),
    }
    steps = projected.index_select(0, batch.step_visit[batch.packed[direction]]).to(recurrent.dtype)
    sequence = PackedSequence(steps, torch.tensor(batch.packed_sizes))
    with torch.autocast(steps.device.type, enabled=False):
        states, _ = functional_call(kind(gates, hidden, device="meta"), weights, (sequence,))
    return states.data.index_select(0, batch.unpacked[direction])
