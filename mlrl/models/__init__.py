"""The models. Each registers its class under its `model.name`."""

from collections.abc import Mapping
from typing import Any

from mlrl.cohort.vocabulary import Vocabulary
from mlrl.errors import MlrlError
from mlrl.models.base import Model
from mlrl.models.exact import ExactModel
from mlrl.models.neural import NeuralModel
from mlrl.registry import MODELS


def build_model(config: Mapping[str, Any], vocabulary: Vocabulary) -> Model:
    """The model that the `model` keys describe, with random weights."""
    settings = dict(config)
    name = settings.pop("name", None)
    kind = MODELS[name]
    if not (isinstance(kind, type) and issubclass(kind, NeuralModel | ExactModel)):
        raise MlrlError(f"model={name} must be a subclass of api.EncoderModel, api.SklearnModel or their bases.")
    return kind(kind.Settings.parse(settings, "model"), vocabulary)
