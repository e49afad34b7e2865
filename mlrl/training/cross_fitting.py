"""Fitting an ensemble: each member on each inner fold of the training and validation patients, resumably."""

import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from scipy.special import expit

from mlrl.arrays import Array
from mlrl.cohort.splits import VAL, inner_splits
from mlrl.data.datamodule import CohortDataModule
from mlrl.errors import MlrlError
from mlrl.evaluation.metrics import metrics
from mlrl.isolation import own_random_state, seed_everything
from mlrl.models.base import Model
from mlrl.models.checks import initialise_checked
from mlrl.models.ensemble import Ensemble, Member
from mlrl.results import MemberResult
from mlrl.scoring.saved import logits_of
from mlrl.training.checkpoints import SafeCheckpoints, last_checkpoint, read_checkpoint
from mlrl.training.fit import Fitting, fit
from mlrl.training.trainer import is_launched


def cross_fit(ensemble: Ensemble, data: CohortDataModule, fitting: Fitting) -> list[MemberResult]:
    """Leaves the ensemble ready to score. The run's last checkpoint holds the members that are finished."""
    if is_launched(fitting.trainer):
        raise MlrlError("model=ensemble starts its own processes, so run it without torchrun or several Slurm tasks.")
    cohort, settings, path = data.cohort, ensemble.settings, last_checkpoint(fitting.folder)
    splits = inner_splits(cohort.split, cohort.samples, settings.folds, ensemble.hparams["seed"])
    finished: dict[str, Any] = read_checkpoint(path)["members"] if path.exists() else {}
    # From here on, the folder is known to hold this run's work.
    SafeCheckpoints().save_checkpoint({"members": finished}, path)

    logits = np.full((len(cohort.samples), len(settings.members)), np.nan)
    for fold, split in enumerate(splits):
        seed = int(np.random.SeedSequence([ensemble.hparams["seed"], fold]).generate_state(1)[0]) % 2**31
        for number, name in enumerate(settings.members):
            inner = data.with_split(split, settings.member_keys[name].optimizer.batch_size, seed)
            key, place = f"{number}-{fold}", number * settings.folds + fold
            own_folder = path.parent / f"member-{key}"
            if key not in finished:
                _show(f"Fitting {name} on fold {fold + 1} of {settings.folds}")
                finished[key] = _fit_member(settings.member_keys[name], inner, replace(fitting, folder=own_folder))
                SafeCheckpoints().save_checkpoint({"members": finished}, path)
            shutil.rmtree(own_folder, ignore_errors=True)
            member = cast(Model, ensemble.fitted[place].eval())
            member.load_state_dict(finished[key]["state_dict"])
            logits[inner.cohort.rows(VAL), number] = logits_of(member, inner.val)
    ensemble.combine(logits, cohort.samples.label)
    ensemble.eval()
    return _summary(ensemble, logits, cohort.samples.label, finished)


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


def _fit_member(member: Member, data: CohortDataModule, fitting: Fitting) -> dict[str, Any]:
    seed_everything(data.seed)
    model, patience = member.build(data.vocabulary, data.seed), member.optimizer.patience
    initialise_checked(model, data)
    progress = fit(model, data, replace(fitting, patience=patience, private=True))
    converged = progress.has_converged(patience, fitting.trainer.get("max_epochs"))
    return {"state_dict": model.state_dict(), "converged": converged}


def _summary(ensemble: Ensemble, logits: Array, label: Array, finished: dict[str, Any]) -> list[MemberResult]:
    held_out, folds = ~np.isnan(logits[:, 0]), range(ensemble.settings.folds)
    return [
        {
            "member": name,
            "weight": round(float(ensemble.weights[number]), 4),
            "auroc": metrics(label[held_out], expit(logits[held_out, number]), 0.5)["auroc"],
            "converged": all(finished[f"{number}-{fold}"]["converged"] for fold in folds),
        }
        for number, name in enumerate(ensemble.settings.members)
    ]


def _show(line: str) -> None:
    if sys.stderr.isatty():
        print(line, file=sys.stderr)
