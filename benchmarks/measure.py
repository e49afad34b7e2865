"""Time one configuration inside this process: measure.py OVERRIDE ... prints a line of JSON.

An epoch is what a user waits for: the real Trainer and DataModule, with validation and the checkpoints.
"""

import json
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import mlrl.sources.mimic  # noqa: F401 (it sets PyTorch's environment, and the reading time then holds no import)

# isort: split
import numpy as np
from pytorch_lightning.callbacks import LambdaCallback

from mlrl.commands.common import load_cohort, plain
from mlrl.compose import composed
from mlrl.data.datamodule import CohortDataModule
from mlrl.data.histories import Histories
from mlrl.scoring.saved import logits_of
from mlrl.training.fit import Fitting, fit
from mlrl.training.job import Job

with composed("train", ["trainer.max_epochs=3", "optimizer.patience=50", *sys.argv[1:]]) as (hydra_config, _):
    config = plain(hydra_config)
start = time.perf_counter()
cohort = load_cohort(config)
prepared = time.perf_counter()
job = Job.of(config)
data = CohortDataModule(cohort, job.optimizer.batch_size, job.seed)
model = job.new_model(data)
ends: list[float] = []  # each epoch ends where the next starts


def note_time(*_: object) -> None:
    ends.append(time.perf_counter())


with tempfile.TemporaryDirectory() as folder:
    clock = LambdaCallback(on_train_epoch_start=note_time, on_train_end=note_time)
    fit(model, data, Fitting(job.trainer, Path(folder), job.optimizer.patience, [clock]))
epochs = [later - earlier for earlier, later in pairwise(ends)]
epoch = statistics.mean(epochs[1:] or epochs)  # the first also warms up

scored = Histories.at(data.store, cohort.samples).take(np.arange(min(len(cohort.samples), 20_000)))
scoring = time.perf_counter()
logits_of(model, scored)
figures = {
    "prepare_s": prepared - start,
    "epoch_s": epoch,
    "samples_per_s": len(data.train) / epoch,
    "scored_per_s": len(scored) / (time.perf_counter() - scoring),
}
print(json.dumps(figures))
