"""A saved model's predictions for some samples, and their figures, whatever its kind of target."""

from dataclasses import dataclass

import pandas as pd

from mlrl.arrays import Array
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.next_diagnoses import DiagnosisSamples
from mlrl.cohort.splits import TRAIN
from mlrl.data.histories import Histories
from mlrl.evaluation import assessment, rankings
from mlrl.evaluation.tested import at_horizon
from mlrl.results import Assessment, Importance, Metrics
from mlrl.scoring.importance import importance
from mlrl.scoring.saved import SavedModel, logits_in_parts


@dataclass(frozen=True)
class Judge:
    """Of risks."""

    model: SavedModel
    cohort: Cohort

    def predictions(self, split: int, histories: Histories, risks: Array | None = None) -> pd.DataFrame:
        """A split's rows of predictions.parquet. `risks` are its own, where they are known already."""
        samples, horizons = self.cohort.samples.take(self.cohort.rows(split)), self.model.vocabulary.target.horizons
        risks = self.model.risks(histories) if risks is None else risks
        return assessment.predictions_table(self.cohort.records, samples, risks, split, horizons)

    def summary(self, predictions: pd.DataFrame) -> Metrics:
        return assessment.summary(predictions, self.model.card.thresholds)

    def assess(self, predictions: pd.DataFrame, smoke_test: bool) -> Assessment:
        return assessment.assess(predictions, self.cohort.task, self.model.card.thresholds, smoke_test)

    def predictors(self, predictions: pd.DataFrame, histories: Histories) -> list[Importance]:
        risk = at_horizon(predictions)["probability"].to_numpy()
        return importance(self.model, histories, risk, self.cohort.metadata.names)


class RankingJudge(Judge):
    """Of the next diagnoses."""

    def predictions(self, split: int, histories: Histories, risks: Array | None = None) -> pd.DataFrame:
        samples, categories = self.cohort.samples, self.model.vocabulary.target.categories
        assert isinstance(samples, DiagnosisSamples)
        # An external validation has no training samples, and takes the model's order.
        commonest = samples.take(self.cohort.rows(TRAIN)).commonest(1) or categories
        samples, logits = samples.take(self.cohort.rows(split)), logits_in_parts(self.model.module, histories)
        return rankings.rankings_table(self.cohort.records, samples, categories, logits, commonest, split)

    def summary(self, predictions: pd.DataFrame) -> Metrics:
        return rankings.summary(predictions)

    def assess(self, predictions: pd.DataFrame, smoke_test: bool) -> Assessment:
        return rankings.assess(predictions, smoke_test)

    def predictors(self, predictions: pd.DataFrame, histories: Histories) -> list[Importance]:
        return []


def judge_of(model: SavedModel, cohort: Cohort) -> Judge:
    return (RankingJudge if model.vocabulary.target.categories else Judge)(model, cohort)
