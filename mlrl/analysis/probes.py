"""The paper's Table 5: classifiers fitted on a frozen representation of the training patients."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from torch import Tensor, nn

from mlrl.arrays import Array
from mlrl.data.batch import Batch
from mlrl.data.histories import Histories
from mlrl.evaluation.calibration import Calibration
from mlrl.models.base import Model
from mlrl.models.counts import count_features, stacked
from mlrl.models.layers import BiLSTM, MultiHotBiLSTM, pool
from mlrl.models.ops import Linear

Classifier = Literal["lr", "mlp", "lstm", "rf", "svm"]
MOST_TRAINING_SAMPLES, BATCH_SIZE, MOST_EPOCHS, PATIENCE, LSTM_WIDTH, LANDMARKS = 100_000, 256, 30, 3, 64, 500


@dataclass(frozen=True)
class Represented:
    """One split. `sequences` are batches with their visit vectors, which raw data leaves to the batch itself."""

    label: Array
    patients: Any
    sequences: Sequence[tuple[Batch, Tensor | None]]


@torch.no_grad()
def represent(model: Model | None, splits: Sequence[Histories], vocabulary_size: int) -> list[Represented]:
    """Training, validation and test under a model's vectors, or as raw counts if there is no model or it has none."""
    shuffled = np.random.default_rng(0).permutation(len(splits[0]))[:MOST_TRAINING_SAMPLES]
    represented = []
    for histories in (splits[0].take(shuffled), *splits[1:]):
        batches = [
            histories[rows] for rows in np.array_split(np.arange(len(histories)), -(-len(histories) // BATCH_SIZE))
        ]
        label = np.asarray(histories.label)
        if model is None:
            counts = stacked(histories, lambda batch: count_features(batch, vocabulary_size, last_visit=False))
            represented.append(Represented(label, counts.astype(np.float32), [(batch, None) for batch in batches]))
        else:
            outputs = [model(batch) for batch in batches]
            sequences = [
                (batch, output.visits)
                for batch, output in zip(batches, outputs, strict=True)
                if output.visits is not None
            ]
            represented.append(Represented(label, torch.cat([output.patient for output in outputs]).numpy(), sequences))
    if model is None:
        return represented
    scaler = StandardScaler().fit(represented[0].patients)
    return [replace(split, patients=scaler.transform(split.patients)) for split in represented]


def probe(classifier: Classifier, splits: list[Represented], vocabulary_size: int, seed: int) -> tuple[Array, Array]:
    """Validation and test probabilities. Validation picks the penalty or the epoch."""
    train, val, test = splits
    torch.manual_seed(seed)
    fitters = {"lr": _logistic, "mlp": _mlp, "rf": _forest, "svm": _svm}
    candidates = _lstm(train, vocabulary_size, seed) if classifier == "lstm" else fitters[classifier](train, seed)
    best_auroc, stalled = -1.0, 0
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for candidate in candidates:
            auroc, stalled = roc_auc_score(val.label, candidate(val)), stalled + 1
            if auroc > best_auroc:
                best, best_auroc, stalled = candidate, auroc, 0
            if stalled == PATIENCE:
                break
    scores = best(val).astype(np.float64), best(test).astype(np.float64)
    to_probability = Calibration.fit(val.label, scores[0]) if classifier == "svm" else lambda values: values
    return to_probability(scores[0]), to_probability(scores[1])


Scorer = Callable[[Represented], Array]


def _scorer(estimator: Any) -> Scorer:
    return lambda split: estimator.predict_proba(split.patients)[:, 1]


def _logistic(train: Represented, seed: int) -> Iterator[Scorer]:
    estimator = LogisticRegression(max_iter=300, warm_start=True)
    for inverse_penalty in 10.0 ** np.arange(-4, 1.1, 0.5):
        yield _scorer(copy.deepcopy(estimator.set_params(C=inverse_penalty).fit(train.patients, train.label)))


def _mlp(train: Represented, seed: int) -> Iterator[Scorer]:
    estimator = MLPClassifier((100,), alpha=0.01, batch_size=min(BATCH_SIZE, len(train.label)), random_state=seed)
    for _ in range(MOST_EPOCHS):
        yield _scorer(copy.deepcopy(estimator.partial_fit(train.patients, train.label, classes=[False, True])))


def _forest(train: Represented, seed: int) -> Iterator[Scorer]:
    # Leaves of single patients suit sparse counts, where each split peels off few; dense vectors need larger ones.
    leaf = 3 if sparse.issparse(train.patients) else 20
    estimator = RandomForestClassifier(
        150,
        min_samples_leaf=leaf,
        max_samples=min(len(train.label), 5000),
        random_state=seed,
        n_jobs=torch.get_num_threads(),
    )
    yield _scorer(estimator.fit(train.patients, train.label))


def _svm(train: Represented, seed: int) -> Iterator[Scorer]:
    """An RBF kernel on a fixed number of landmarks, which makes the fit linear in the number of samples."""
    variance = StandardScaler(with_mean=False).fit(train.patients).var_.sum()
    kernel = Nystroem(gamma=0.5 / max(variance, 1e-9), n_components=min(LANDMARKS, len(train.label)), random_state=seed)
    features = kernel.fit_transform(train.patients)

    def scorer(estimator: LinearSVC) -> Scorer:
        return lambda split: estimator.decision_function(kernel.transform(split.patients))

    for inverse_penalty in (0.003, 0.03, 0.3):
        yield scorer(
            LinearSVC(C=inverse_penalty, class_weight="balanced", dual=False, tol=1e-3).fit(features, train.label)
        )


class _SequenceClassifier(nn.Module):
    def __init__(self, width: int | None, vocabulary_size: int) -> None:
        super().__init__()
        self.input = Linear(width, 8 * LSTM_WIDTH) if width else nn.Identity()
        self.lstm = BiLSTM(LSTM_WIDTH) if width else MultiHotBiLSTM(vocabulary_size, LSTM_WIDTH, 0.0)
        self.head = nn.Linear(2 * LSTM_WIDTH, 1)

    def forward(self, batch: Batch, visits: Tensor | None) -> Tensor:
        if visits is None:
            return self.head(pool(self.lstm(batch), batch, "mean")).squeeze(1)
        own_vectors = replace(batch, step_visit=torch.arange(len(visits)))
        return self.head(pool(self.lstm(self.input(visits), own_vectors), batch, "mean")).squeeze(1)


def _lstm(train: Represented, vocabulary_size: int, seed: int) -> Iterator[Scorer]:
    example = train.sequences[0][1]
    network = _SequenceClassifier(None if example is None else example.shape[1], vocabulary_size)
    nn.init.constant_(network.head.bias, float(np.log(train.label.sum() / (~train.label).sum())))
    optimizer, rng = torch.optim.Adam(network.parameters(), 1e-3, fused=True), np.random.default_rng(seed)

    def scorer(frozen: nn.Module) -> Scorer:
        return lambda split: expit(torch.cat([frozen(*pair) for pair in split.sequences]).double().numpy())

    for _ in range(MOST_EPOCHS):
        for batch, visits in (train.sequences[index] for index in rng.permutation(len(train.sequences))):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(network(batch, visits), batch.label).backward()
            optimizer.step()
        yield scorer(copy.deepcopy(network).requires_grad_(False))
