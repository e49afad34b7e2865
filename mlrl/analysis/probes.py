"""The paper's Table 5: classifiers fitted on a frozen representation of the training patients."""

import copy
import warnings
from collections.abc import Callable, Iterator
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
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from mlrl.analysis.representations import BATCH_SIZE, Represented
from mlrl.arrays import Array
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.evaluation.calibration import Calibration
from mlrl.models.layers import pool
from mlrl.models.ops import Linear
from mlrl.models.recurrent import BiLSTM, MultiHotBiLSTM

Classifier = Literal["lr", "mlp", "lstm", "rf", "svm"]
MOST_EPOCHS, PATIENCE, LSTM_WIDTH, LANDMARKS = 30, 3, 64, 500


def probe(classifier: Classifier, splits: list[Represented], vocabulary: Vocabulary, seed: int) -> tuple[Array, Array]:
    """Validation and test probabilities. Validation picks the penalty or the epoch."""
    train, val, test = splits
    torch.manual_seed(seed)
    fitters = {"lr": _logistic, "mlp": _mlp, "rf": _forest, "svm": _svm}
    candidates = _lstm(train, vocabulary, seed) if classifier == "lstm" else fitters[classifier](train, seed)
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
        with threadpool_limits(1):  # NumPy's, SciPy's and OpenMP's idle threads spin, and slow each other down
            estimator.set_params(alpha=1 / inverse_penalty).fit(train.patients, train.label)
        yield _scorer(copy.deepcopy(estimator))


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
    def __init__(self, width: int | None, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.input = Linear(width, 8 * LSTM_WIDTH) if width else nn.Identity()
        self.lstm = BiLSTM(LSTM_WIDTH) if width else MultiHotBiLSTM(vocabulary, LSTM_WIDTH, 0.0)
        self.head = nn.Linear(2 * LSTM_WIDTH, 1)

    def forward(self, batch: Batch, visits: Tensor | None) -> Tensor:
        states = self.lstm(batch) if visits is None else self.lstm(self.input(visits), batch)
        return self.head(pool(states, batch, "mean")).squeeze(1)


def _lstm(train: Represented, vocabulary: Vocabulary, seed: int) -> Iterator[Scorer]:
    example = train.held[0][1]
    network = _SequenceClassifier(None if example is None else example.shape[1], vocabulary)
    nn.init.constant_(network.head.bias, float(np.log(train.label.sum() / (~train.label).sum())))
    optimizer, rng = torch.optim.Adam(network.parameters(), 1e-3, fused=True), np.random.default_rng(seed)

    def scorer(frozen: nn.Module) -> Scorer:
        return lambda split: expit(torch.cat([frozen(*pair) for pair in split.sequences()]).double().numpy())

    for _ in range(MOST_EPOCHS):
        for batch, visits in (train.held[index] for index in rng.permutation(len(train.held))):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(network(batch, visits), batch.label).backward()
            optimizer.step()
        yield scorer(copy.deepcopy(network).requires_grad_(False))
