"""From a fitted module to a model that can be saved: calibrated on validation, with its threshold and contract."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.characteristics import development_of
from mlrl.cohort.seen import TRAINED
from mlrl.cohort.splits import TRAIN, VAL
from mlrl.config import data_settings, without_files
from mlrl.data.datamodule import CohortDataModule
from mlrl.evaluation.calibration import Calibration
from mlrl.evaluation.censoring import known_outcomes
from mlrl.evaluation.threshold import choose_threshold
from mlrl.models.base import Model
from mlrl.models.checks import check_independence
from mlrl.scoring.card import ModelCard
from mlrl.scoring.earlier import Earlier
from mlrl.scoring.profile import fit_profile
from mlrl.scoring.saved import SavedModel, logits_of

NO_THRESHOLD = 1.0  # of a model that ranks diagnoses, and flags nobody


def calibrated(
    module: Model, data: CohortDataModule, settings: Mapping[str, Any], platt: bool, earlier: Earlier | None = None
) -> tuple[SavedModel, Array | None]:
    """The model and, if it gives any, its risks for the validation samples.

    `settings` are the run's, flat and free of paths. Without `platt`, and for a smoke test, scores stay as they are.
    `earlier` is the model that it started from.
    """
    cohort, link, spec = data.cohort, module.target.link, data.vocabulary.target
    check_independence(module, data.val)
    calibration, thresholds, of_validation = Calibration(), [NO_THRESHOLD], None
    if not spec.categories:
        is_unchanged = bool(earlier and earlier.update == "recalibrate")
        rows, logits = _new_to_it(module, data) if is_unchanged else _held_out(module, data)
        targets, rule = cohort.samples.targets[rows], module.hparams["threshold"]
        if platt and (is_unchanged or not cohort.is_smoke_test):
            calibration = Calibration.of_target(link, targets, logits)
        risks = link.risks(calibration.scaled(logits))
        outcomes = zip(known_outcomes(targets, spec.horizons), risks.T, strict=True)
        thresholds = [choose_threshold(rule, label, risk, weight) for (label, weight), risk in outcomes]
        of_validation = risks[np.isin(rows, cohort.rows(VAL))]
    layout = data_settings(settings, cohort.settings.fold)
    if cohort.tokenizer.icd10_mapped and not layout.get("data.icd_map"):  # as an earlier model needed
        layout["data.icd_map"] = True
    card = ModelCard(
        model=dict(module.hparams["model"]),
        task=without_files(cohort.task),
        question=cohort.task.in_words(),
        tokenizer=cohort.tokenizer,
        synthetic=cohort.metadata.synthetic or bool(earlier and earlier.model.card.synthetic),
        threshold=thresholds[-1],
        threshold_rule=module.hparams["threshold"],
        earlier_thresholds=thresholds[:-1],
        calibration=calibration,
        layout=layout,
        conventions=cohort.metadata.conventions,
        profile=fit_profile(cohort),
        development=development_of(cohort),
        inherits_patients=earlier is not None,
    )
    return SavedModel(card, module), of_validation


def _held_out(module: Model, data: CohortDataModule) -> tuple[Array, Array]:
    """The samples that the module has a fair score for, which are at least the validation's, and those logits."""
    out_of_fold = module.held_out_logits(data)
    if out_of_fold is None:
        return data.cohort.rows(VAL), logits_of(module, data.val)
    rows = np.flatnonzero(~out_of_fold[:, 0].isnan().numpy())
    return rows, out_of_fold.numpy()[rows]


def _new_to_it(module: Model, data: CohortDataModule) -> tuple[Array, Array]:
    """The same for a module that this run has not trained, so that its training samples serve too."""
    cohort = data.cohort
    is_new = np.flatnonzero(cohort.exposure[data.samples(TRAIN).patient] != TRAINED)
    logits = [logits_of(module, histories) for histories in (data.train.take(is_new), data.val)]
    return np.concatenate([cohort.rows(TRAIN)[is_new], cohort.rows(VAL)]), np.concatenate(logits)
