"""Any classifier with scikit-learn's interface, as a model."""

import re
import sys
import warnings
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from scipy.special import logit
from torch import Tensor
lazy from sklearn.utils import get_tags

from mlrl.arrays import Array
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.datamodule import CohortDataModule
from mlrl.errors import MlrlError
from mlrl.models.exact import ExactModel

SUREST = 1e-6  # a forest may give a probability of exactly 0 or 1, which has no log-odds
NO_PART_OF_AN_ESTIMATOR = "test|datasets|externals"  # modules of scikit-learn that touch files


class SklearnModel(ExactModel):
    """A subclass implements `estimator`. It is saved with skops, which unlike pickle runs no stored code."""

    # The full names of further types that the fitted estimator holds, such as "xgboost.core.Booster".
    trusted_types: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.fitted: Any = None

    def estimator(self) -> Any:
        """A new classifier or pipeline, with `predict_proba` or `decision_function`."""
        raise NotImplementedError(f"{type(self).__name__} must implement estimator().")

    def fit(self, data: CohortDataModule) -> None:
        """On the training samples. A `random_state` that is not set becomes the run's seed."""
        self.fitted = self.estimator()
        parameters = self.fitted.get_params()
        unseeded = [key for key, value in parameters.items() if key.endswith("random_state") and value is None]
        self.fitted.set_params(**dict.fromkeys(unseeded, self.hparams["seed"]))
        self.fitted.fit(self._as_input(self.matrix(data.train)), data.train.label.astype(int))
        self.set_extra_state(self.get_extra_state())  # a model that would not load again fails now

    def log_odds(self, features: sparse.csr_matrix) -> Array:
        if self.fitted is None:
            raise self.not_fitted()
        inputs = self._as_input(features)
        if hasattr(self.fitted, "predict_proba"):
            return logit(self.fitted.predict_proba(inputs)[:, 1].astype(np.float64).clip(SUREST, 1 - SUREST))
        return self.fitted.decision_function(inputs)

    def _as_input(self, features: sparse.csr_matrix) -> Any:
        return features if get_tags(self.fitted).input_tags.sparse else features.astype(np.float32).toarray()

    def get_extra_state(self) -> Tensor:
        """The fitted estimator as bytes, so that it is saved like any weights."""
        return torch.frombuffer(bytearray(_skops().dumps(self.fitted)), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        content = state.cpu().numpy().tobytes()
        held = _skops().get_untrusted_types(data=content)
        refused = [name for name in held if not self._trusts(name)]
        if refused:
            raise MlrlError(
                f"The fitted estimator holds types that are not known to be safe to load: {', '.join(refused)}. If "
                f"you trust them, list them in the `trusted_types` of {type(self).__name__}."
            )
        self.fitted = _skops().loads(content, trusted=held)

    def _trusts(self, name: str) -> bool:
        """Besides skops's own list: the estimator's class, `trusted_types`, and scikit-learn's own parts."""
        own = type(self.estimator())
        if name in (f"{own.__module__}.{own.__name__}", *self.trusted_types):
            return True
        module, _, attribute = name.rpartition(".")
        if not module.startswith("sklearn.") or re.search(NO_PART_OF_AN_ESTIMATOR, module):
            return False
        # A class that the module only imports could be anything.
        found = getattr(sys.modules.get(module), attribute, None)
        return isinstance(found, type) and found.__module__ == module


def _skops() -> Any:
    with warnings.catch_warnings():  # it imports every module of scikit-learn, and some warn that they are deprecated
        warnings.simplefilter("ignore")
        import skops.io

    return skops.io
