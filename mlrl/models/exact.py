"""Models that another library fits in one call, on code counts and test results."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlrl.arrays import Array
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.data.histories import Histories
from mlrl.errors import MlrlError
from mlrl.models.base import Model, Output
from mlrl.models.counts import count_features, stacked
from mlrl.models.layers import ABSENCES, absence
from mlrl.models.number_features import NUMBERS, informative_numbers, number_features


class FittedAtOnce(Model):
    """Its `fit` needs no Trainer. Under one, `Trainer.fit` calls it, validates once and ends."""

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.automatic_optimization = False

    def fit(self, data: CohortDataModule) -> None:
        raise NotImplementedError

    def not_fitted(self) -> MlrlError:
        return MlrlError(f"{type(self).__name__} has not been fitted. Call its fit(data) first.")

    def setup(self, stage: str) -> None:
        if stage == "fit":
            if self.datamodule is None:
                raise MlrlError(f"{type(self).__name__} is fitted on all samples at once. Give fit the datamodule.")
            self.check_vocabulary(self.datamodule.vocabulary.digest)
            self.fit(self.datamodule)

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, batch: Batch, batch_idx: int = 0) -> None:
        placeholder: Any = self.optimizers()
        placeholder.step()  # it changes nothing, but Lightning saves no checkpoint before a step
        self.trainer.should_stop = True


class ExactModel(FittedAtOnce):
    """A subclass implements `fit` and `log_odds`, and keeps what it learns in its state dict."""

    reads_last_visit = True
    columns_per_number = 1  # that `numbers` gives
    used_numbers: Tensor

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        quantities = len(vocabulary.normal_scores)
        self.register_buffer("used_numbers", torch.ones(quantities, len(NUMBERS), dtype=torch.bool), quantities > 0)

    def initialise(self, data: CohortDataModule) -> None:
        self.used_numbers.copy_(torch.from_numpy(informative_numbers(data.train, self.vocabulary)))

    @property
    def feature_count(self) -> int:
        counts = 1 + (2 if self.reads_last_visit else 1) * len(self.vocabulary)
        return counts + ABSENCES + self.columns_per_number * self.used_numbers.numel()

    def log_odds(self, features: sparse.csr_matrix) -> Array:
        """[B] from `features`, or [B, R] for a target with more logits."""
        raise NotImplementedError

    def features(self, batch: Batch) -> sparse.csr_matrix:
        """[B, any]: the number of visits, each code's count, the last visit's codes, the time since, and numbers."""
        counts = self.scaled(count_features(batch, len(self.vocabulary), self.reads_last_visit))
        time = sparse.csr_matrix(absence(batch.days_since_visit).cpu().numpy())
        return sparse.hstack([counts, time, self.numbers(batch)], format="csr")

    def scaled(self, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        """Counts as the model is to read them."""
        return counts

    def numbers(self, batch: Batch) -> sparse.csr_matrix:
        """[B, any] from the tests' results."""
        return number_features(batch, self.vocabulary, self.used_numbers.cpu().numpy())

    def matrix(self, histories: Histories) -> sparse.csr_matrix:
        """The `features` of a whole split."""
        return stacked(histories, self.features)

    def forward(self, batch: Batch) -> Output:
        logit = torch.from_numpy(np.asarray(self.log_odds(self.features(batch))))
        return Output(logit.to(batch.targets).reshape(len(batch), -1))
