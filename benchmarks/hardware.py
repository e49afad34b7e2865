"""MLRL's share of the machine's matrix-product rate, bfloat16's gain, and the API's latency for one patient."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd
from processes import MEASURE, timed

from mlrl import api  # isort: skip (it sets PyTorch's environment, so it comes first)

import torch
from torch.utils.flop_counter import FlopCounterMode

from mlrl.models import ops

PRECISIONS = ("32-true", "bf16-mixed")


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(repeats))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="the folder of paper_shape")
overrides = ["data=mimic3", f"data.path={parser.parse_args().data}/paper_shape", "task=mortality_paper", "trainer=cpu"]


def best_rate(product: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> float:
    """GFLOP/s at the best of several shapes, so that the limit is not understated."""
    shapes = [(1300, 400, 1600), (4000, 400, 400), (2048, 1024, 1024)]
    pairs = [(torch.randn(rows, inner), torch.randn(columns, inner)) for rows, inner, columns in shapes]
    return max(
        2e-9 * left.numel() * len(right) / median_seconds(partial(product, left, right), 100) for left, right in pairs
    )


rates = best_rate(torch.nn.functional.linear), best_rate(ops.linear)
print(f"float32 products: {rates[0]:.0f} GFLOP/s through PyTorch's linear, {rates[1]:.0f} through mlrl's")

data = api.datamodule(*overrides[:3])
batch = next(iter(data.train_dataloader()))
# The counter knows only PyTorch's own products.
with mock.patch.object(ops, "HAS_ONEDNN", False), FlopCounterMode(display=False) as counter:
    api.build_model("mlrl", data)(batch).logit.sum().backward()


def training_speeds(model: str) -> list[float]:
    """Samples per second in float32 and in bfloat16, as medians of three turns."""
    commands = [[*MEASURE, *overrides, f"model={model}", f"trainer.precision={name}"] for name in PRECISIONS]
    turns = [[timed(*command).figures["samples_per_s"] for command in commands] for _ in range(3)]
    return [statistics.median(speeds) for speeds in zip(*turns, strict=True)]


speeds = {model: training_speeds(model) for model in ("mlrl", "bilstm", "retain", "mlrl_plus")}
achieved = counter.get_total_flops() / len(batch) * speeds["mlrl"][0] / 1e9
print(f"MLRL training: {achieved:.0f} GFLOP/s, {achieved / max(rates):.0%} of the better rate")
for name, (full, mixed) in speeds.items():
    print(f"{name} trains {mixed / full:.2f} times as fast in bfloat16 as in float32")

with tempfile.TemporaryDirectory() as folder:
    model = api.load(api.train(*overrides, "trainer.max_epochs=1", "logger=csv", out=folder).folder)
codes = [token.partition(":")[2] for token in data.cohort.vocabulary.tokens[1:37]]
days = pd.to_datetime(["2024-01-01", "2024-03-01", "2024-06-01"]).repeat(12)
frame = pd.DataFrame({"patient_id": "a", "visit_id": days.month, "admitted": days, "discharged": days, "code": codes})
seconds = median_seconds(lambda: model.predict(frame), 200)
print(f"one patient with 3 visits and 36 codes through the API: {1000 * seconds:.1f} ms")
