"""What each hand-written path gains in a whole epoch over PyTorch's own layer: kernels.py [OVERRIDE ...]."""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any
from unittest import mock

from mlrl import api  # isort: skip (it sets PyTorch's environment, so it comes first)

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from mlrl.isolation import quieten_lightning
from mlrl.models import attention, ops, retain

Change = Callable[[Any, ExitStack], None]


class Stock(nn.Module):
    """Recurrent layers of PyTorch's, side by side, each on its share of the visit vectors."""

    def __init__(self, layers: list[nn.RNNBase], direction: int = 0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.direction = direction

    def forward(self, visits: Tensor, batch: api.Batch) -> Tensor:
        steps = visits.index_select(0, batch.step_visit[batch.packed[self.direction]])
        shares = zip(self.layers, steps.chunk(len(self.layers), 1), strict=True)
        states = [layer(PackedSequence(share, torch.tensor(batch.packed_sizes)))[0].data for layer, share in shares]
        return torch.cat(states, 1).index_select(0, batch.unpacked[self.direction])


def mlrl_on_lstm(model: Any, _: ExitStack) -> None:
    model.lstm_input = nn.Identity()
    model.lstm = Stock([nn.LSTM(model.settings.width, model.settings.hidden, bidirectional=True)])


def mlrl_plus_on_lstms(model: Any, _: ExitStack) -> None:
    width, count = model.settings.width, model.settings.members
    for members in (model.learner, model.average):
        members.lstm_input = nn.Identity()
        members.lstm = Stock([nn.LSTM(width, width // 2, bidirectional=True) for _ in range(count)])


def retain_on_grus(model: Any, patches: ExitStack) -> None:
    width = model.settings.width
    model.gru_input, model.grus = nn.Identity(), Stock([nn.GRU(width, width) for _ in range(2)], direction=1)

    def both_grus(visits: Tensor, _weights: Tensor, _bias: Tensor, batch: api.Batch) -> Tensor:
        return model.grus(visits.repeat(1, 2), batch)

    patches.enter_context(mock.patch.object(retain, "reverse_time_grus", both_grus))


def on_stock_attention(_: Any, patches: ExitStack) -> None:
    patches.enter_context(mock.patch.object(attention, "attend_in_chunks", attention.attend_within_sets))


def without_onednn(_: Any, patches: ExitStack) -> None:
    patches.enter_context(mock.patch.object(ops, "HAS_ONEDNN", False))


def epoch_seconds(name: str, change: Change | None) -> list[float]:
    """Of three epochs with their validation, after one to warm up."""
    model, starts = api.build_model(name, data, *(["model.lstm=true"] if name == "mlrl_plus" else [])), []

    def note_time(*_: object) -> None:
        starts.append(time.perf_counter())

    clock = LambdaCallback(on_train_epoch_start=note_time, on_train_end=note_time)
    silent: dict[str, Any] = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    with ExitStack() as patches:
        if change:
            change(model, patches)
        Trainer(accelerator="cpu", max_epochs=4, callbacks=[clock], enable_model_summary=False, **silent).fit(
            model, data
        )
    return [later - earlier for earlier, later in pairwise(starts[1:])]


quieten_lightning()
data = api.datamodule(*sys.argv[1:])
changes: list[tuple[str, str, Change]] = [
    ("mlrl", "scaled_dot_product_attention", on_stock_attention),
    ("mlrl", "nn.LSTM", mlrl_on_lstm),
    ("mlrl_plus", "nn.LSTM", mlrl_plus_on_lstms),
    ("retain", "nn.GRU", retain_on_grus),
]
if ops.HAS_ONEDNN:
    changes.append(("mlrl", "PyTorch's linear", without_onednn))
print("| model | with | an epoch takes |\n|---|---|---|")
for name, stock, change in changes:
    turns = [(epoch_seconds(name, None), epoch_seconds(name, change)) for _ in range(2)]
    ours, theirs = (statistics.median(first + second) for first, second in zip(*turns, strict=True))
    print(f"| `{name}` | {stock} | {theirs / ours:.2f} times as long |")
