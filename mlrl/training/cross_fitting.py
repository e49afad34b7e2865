"""Fitting an ensemble: each member on each inner fold of the training and validation patients, resumably."""

import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mlrl.arrays import Array
from mlrl.cohort.splits import VAL, inner_splits
from mlrl.data.datamodule import CohortDataModule
from mlrl.errors import MlrlError
from mlrl.evaluation.censoring import known_outcomes
from mlrl.evaluation.metrics import metrics
from mlrl.isolation import own_random_state, seed_everything
from mlrl.models.base import Start
from mlrl.models.checks import initialise_checked
from mlrl.models.ensemble import Ensemble, Member
from mlrl.results import MemberResult
from mlrl.scoring.saved import logits_of
from mlrl.training.checkpoints import SafeCheckpoints, last_checkpoint, read_checkpoint
from mlrl.training.fit import Fitting, fit
from mlrl.training.trainer import is_launched
from mlrl.training.workers import as_finished, worker_count

FITTED_FILE = "fitted.ckpt"


@dataclass(frozen=True)
class MemberFit:
    """One member on one inner fold."""

    member: Member
    data: CohortDataModule
    split: Array  # of each patient
    seed: int
    start: Start | None

    def run(self, fitting: Fitting) -> None:
        """Leaves its weights, its scores of the fold that it held out and whether it converged in FITTED_FILE."""
        optimizer = self.member.optimizer
        data = self.data.with_split(self.split, optimizer.batch_size, self.seed)
        seed_everything(self.seed)
        model = self.member.build(data.vocabulary, self.seed)
        initialise_checked(model, data, self.start)
        progress = fit(model, data, replace(fitting, patience=optimizer.patience, private=True))
        outcome = {
            "state_dict": model.state_dict(),
            "logits": torch.from_numpy(logits_of(model, data.val)),
            "converged": progress.has_converged(optimizer.patience, fitting.trainer.get("max_epochs")),
        }
        SafeCheckpoints().save_checkpoint(outcome, fitting.folder / FITTED_FILE)


def cross_fit(ensemble: Ensemble, data: CohortDataModule, fitting: Fitting) -> list[MemberResult]:
    """Leaves the ensemble ready to score. The run's last checkpoint holds the members that are finished."""
    if is_launched(fitting.trainer):
        raise MlrlError("model=ensemble starts its own processes, so run it without torchrun or several Slurm tasks.")
    cohort, settings, path = data.cohort, ensemble.settings, last_checkpoint(fitting.folder)
    splits = inner_splits(cohort.split, cohort.samples, settings.folds, ensemble.hparams["seed"], cohort.exposure)
    finished: dict[str, Any] = read_checkpoint(path)["members"] if path.exists() else {}
    # From here on, the folder is known to hold this run's work.
    SafeCheckpoints().save_checkpoint({"members": finished}, path)

    fits = {
        f"{number}-{fold}": MemberFit(
            settings.member_keys[name],
            data,
            split,
            _seed(ensemble, fold),
            ensemble.starts[number * settings.folds + fold],
        )
        for number, name in enumerate(settings.members)
        for fold, split in enumerate(splits)
    }
    folders = {key: path.parent / f"member-{key}" for key in fits}
    workers = min(worker_count(fitting.trainer), settings.folds)  # each needs memory of its own
    trainer = {**fitting.trainer, "enable_progress_bar": False} if workers > 1 else fitting.trainer
    jobs = {
        key: partial(fits[key].run, replace(fitting, trainer=trainer, folder=folders[key]))
        for key in fits
        if key not in finished
    }
    _show(f"Fitting {len(jobs)} models, {workers} at a time")
    with closing(as_finished(jobs, workers)) as keys:
        for key in keys:
            finished[key] = read_checkpoint(folders[key] / FITTED_FILE)
            SafeCheckpoints().save_checkpoint({"members": finished}, path)
            _show(f"Fitted {len(finished)} of {len(fits)}")

    logits = np.full((len(cohort.samples), ensemble.target.width, len(settings.members)), np.nan)
    for place, (key, member) in enumerate(zip(fits, ensemble.fitted, strict=True)):
        shutil.rmtree(folders[key], ignore_errors=True)
        member.load_state_dict(finished[key]["state_dict"])
        held_out = fits[key].split[cohort.samples.patient] == VAL
        logits[held_out, :, place // settings.folds] = finished[key]["logits"].numpy()
    ensemble.combine(logits, cohort.samples.targets)
    ensemble.eval()
    return _summary(ensemble, logits, cohort.samples.targets, finished)


def cross_fit_without_a_run(trainer: Mapping[str, Any], ensemble: Ensemble, data: CohortDataModule) -> None:
    """For an ensemble under the user's own Trainer. Its members get that one's device and epochs, else `trainer`'s."""
    if users := ensemble._trainer:
        if users.world_size > 1:
            raise MlrlError("Fit an ensemble under a Trainer with one device, or with mlrl train trainer=ddp.")
        device = users.strategy.root_device
        trainer = {**trainer, "accelerator": device.type, "devices": [device.index] if device.type == "cuda" else 1}
        trainer |= {"max_epochs": users.max_epochs} if users.max_epochs else {}
    with tempfile.TemporaryDirectory() as folder, own_random_state():
        cross_fit(ensemble, data, Fitting(trainer, Path(folder), patience=1))


def _seed(ensemble: Ensemble, fold: int) -> int:
    return int(np.random.SeedSequence([ensemble.hparams["seed"], fold]).generate_state(1)[0]) % 2**31


def _summary(ensemble: Ensemble, logits: Array, targets: Array, finished: dict[str, Any]) -> list[MemberResult]:
    held_out, folds = ~np.isnan(logits[:, 0, 0]), range(ensemble.settings.folds)
    link = ensemble.target.link
    label, weight = known_outcomes(targets[held_out], link.spec.horizons)[-1]
    return [
        {
            "member": name,
            "weight": round(float(ensemble.weights[number]), 4),
            "auroc": metrics(label, link.risks(logits[held_out, :, number])[:, -1], 0.5, weight)["auroc"],
            "converged": all(finished[f"{number}-{fold}"]["converged"] for fold in folds),
        }
        for number, name in enumerate(ensemble.settings.members)
    ]


def _show(line: str) -> None:
    if sys.stderr.isatty():
        print(line, file=sys.stderr)
