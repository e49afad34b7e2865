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

import hydra

import mlrl.sources.mimic  # noqa: F401 (so that the reading time holds no import)
from mlrl.commands.common import load_cohort, plain
from mlrl.config import CONF
from mlrl.data.datamodule import CohortData
from mlrl.data.histories import Histories
from mlrl.models import build_model
from mlrl.models.base import Optimizer
from mlrl.scoring.saved import logits_of
from mlrl.training.fit import fit

with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
    config = plain(hydra.compose("train", ["trainer.max_epochs=3", "optimizer.patience=50", *sys.argv[1:]]))
start = time.perf_counter()
cohort = load_cohort(config)
prepared = time.perf_counter()
optimizer = Optimizer.parse(config["optimizer"])
model, data = build_model(config["model"], cohort.vocabulary), CohortData(cohort, optimizer.batch_size, 0)
ends = [time.perf_counter()]
with tempfile.TemporaryDirectory() as folder:
    fit(model, data, optimizer, config["trainer"], Path(folder), lambda _: ends.append(time.perf_counter()))
epochs = [later - earlier for earlier, later in pairwise(ends)]
epoch = statistics.mean(epochs[1:] or epochs)  # the first also sets the Trainer up

scored = Histories.ending_at(data.timelines, cohort.samples.last[:20_000])
scoring = time.perf_counter()
logits_of(model, scored)
figures = {
    "prepare_s": prepared - start,
    "epoch_s": epoch,
    "samples_per_s": len(data.train) / epoch,
    "scored_per_s": len(scored) / (time.perf_counter() - scoring),
}
print(json.dumps(figures))
