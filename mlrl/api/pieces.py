"""A LightningDataModule and LightningModules for a Trainer of your own."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from mlrl.api.request import Data, Folder, Request, as_a_guest, warn_of
from mlrl.api.trained import Model
from mlrl.cohort.cohort import Cohort
from mlrl.data.datamodule import CohortDataModule
from mlrl.errors import MlrlError
from mlrl.models import base
from mlrl.overrides import key_of
from mlrl.scoring.calibrate import calibrated
from mlrl.training.job import Job

OF_A_RUN = ("trainer", "callbacks", "logger", "optimizer.patience", "test", "resume", "reference", "hydra")
OF_THE_DATA = ("data", "task", "optimizer.batch_size", "calibrate")


class ConfiguredDataModule(CohortDataModule):
    """Remembers its overrides, so that a model for it gets the same seed and experiment."""

    def __init__(self, cohort: Cohort, job: Job, request: Request) -> None:
        super().__init__(cohort, job.optimizer.batch_size, job.seed)
        self.job = job
        self.request = request


@as_a_guest()
def datamodule(
    *overrides: str, data: Data | None = None, labels: pd.DataFrame | None = None, config_dir: Folder | None = None
) -> ConfiguredDataModule:
    """The samples and the split that `train` would use with these arguments. `seed` orders the training batches."""
    _refuse(overrides, OF_A_RUN, "belongs to a run. Give it to your Trainer")
    request = Request.of(overrides, config_dir, data, labels)
    config = request.compose()[0]
    job, cohort = Job.of(config), request.load_cohort(config)
    cohort.check_trainable()
    warn_of(cohort.metadata.notes)
    return ConfiguredDataModule(cohort, job, replace(request, data=None, labels=None))


@as_a_guest()
def build_model(name: str, data: ConfiguredDataModule, *overrides: str) -> base.Model:
    """A new model for these samples, as in build_model("retain", data, "model.width=64", "seed=1").

    Its starting weights follow from `seed`, which is the datamodule's unless it is given here.
    """
    if not isinstance(data, ConfiguredDataModule):
        raise MlrlError("Give build_model the model's name, and then what api.datamodule returned.")
    _refuse(overrides, OF_A_RUN, "belongs to a run. Give it to your Trainer")
    _refuse(overrides, OF_THE_DATA, "belongs to the data. Give it to api.datamodule")
    return Job.of(data.request.compose(f"model={name}", *overrides)[0]).new_model(data)


@as_a_guest()
def calibrate(module: base.Model, data: ConfiguredDataModule) -> Model:
    """A copy of a fitted module as a Model that predicts, explains and saves.

    Its calibration and threshold come from the validation samples, as in a run.
    """
    if not isinstance(module, base.Model) or module.vocabulary != data.vocabulary:
        raise MlrlError("Give calibrate a model from api.build_model, and the datamodule that it was fitted on.")
    frozen = copy.deepcopy(module).cpu().float().requires_grad_(False).eval()
    return Model(calibrated(frozen, data, data.job.settings, data.job.calibrate, data.job.earlier)[0])


def _refuse(overrides: Sequence[str], keys: Sequence[str], reason: str) -> None:
    for typed in map(key_of, filter(lambda override: isinstance(override, str), overrides)):
        if any(f"{typed}.".startswith(f"{key}.") for key in keys):
            raise MlrlError(f"{typed} {reason}.")
