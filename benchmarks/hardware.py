"""MLRL's share of the machine's matrix-product rate, and the latency of scoring one patient through the API."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from processes import MEASURE, timed

from mlrl import api  # isort: skip (it sets PyTorch's environment, so it comes first)

import hydra
import torch
from torch.utils.flop_counter import FlopCounterMode

from mlrl.commands.common import load_cohort, plain
from mlrl.config import CONF
from mlrl.data.datamodule import CohortData
from mlrl.models import build_model, ops


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(repeats))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="the folder of paper_shape")
overrides = ["data=mimic3", f"data.path={parser.parse_args().data}/paper_shape", "task=mortality_paper", "trainer=cpu"]

left, right = torch.randn(4000, 1000), torch.randn(1000, 1000)
rates = [8 / median_seconds(lambda product=product: product(left, right), 20) for product in (torch.mm, ops.linear)]  # type: ignore[misc]
print(f"float32 products: {rates[0]:.0f} GFLOP/s through torch.mm, {rates[1]:.0f} through mlrl's linear")

with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
    config = plain(hydra.compose("train", overrides))
data = CohortData(load_cohort(config), 500, 0)
batch, onednn, ops.HAS_ONEDNN = (
    next(iter(data.train_dataloader())),
    ops.HAS_ONEDNN,
    False,
)  # the counter knows only torch's own
with FlopCounterMode(display=False) as counter:
    build_model(config["model"], data.cohort.vocabulary)(batch).logit.sum().backward()
ops.HAS_ONEDNN = onednn
speeds = [
    timed(*MEASURE, *overrides, f"trainer.precision={name}").figures["samples_per_s"]
    for name in ("32-true", "bf16-mixed")
]
achieved = counter.get_total_flops() / len(batch) * speeds[0] / 1e9
print(f"MLRL training: {achieved:.0f} GFLOP/s, {achieved / max(rates):.0%} of the better rate")
print(f"bfloat16 trains {speeds[1] / speeds[0]:.2f} times as fast as float32")

with tempfile.TemporaryDirectory() as folder:
    model = api.load(api.train(*overrides, "trainer.max_epochs=1", "logger=csv", out=folder).folder)
codes = [token.partition(":")[2] for token in data.cohort.vocabulary.tokens[1:37]]
days = pd.to_datetime(["2024-01-01", "2024-03-01", "2024-06-01"]).repeat(12)
frame = pd.DataFrame({"patient_id": "a", "visit_id": days.month, "admitted": days, "discharged": days, "code": codes})
seconds = median_seconds(lambda: model.predict(frame), 200)
print(f"one patient with 3 visits and 36 codes through the API: {1000 * seconds:.1f} ms")
