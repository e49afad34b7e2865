"""The models. Each registers its class under its `model.name`."""

from collections.abc import Mapping
from typing import Any

from mlrl.cohort.vocabulary import Vocabulary
from mlrl.errors import MlrlError, Settings
from mlrl.models.base import Model, OptimizerSettings
from mlrl.models.exact import FittedAtOnce
from mlrl.models.neural import NeuralModel
from mlrl.registry import MODELS


def build_model(
    config: Mapping[str, Any],
    vocabulary: Vocabulary,
    optimizer: OptimizerSettings | None = None,
    threshold: str = "prevalence",
    seed: int = 0,
) -> Model:
    """The model that the `model` keys describe, with random weights. The rest is for `Model.configure`."""
    settings = dict(config)
    name = settings.pop("name", None)
    kind = MODELS[name]
    if not (isinstance(kind, type) and issubclass(kind, NeuralModel | FittedAtOnce)):
        raise MlrlError(f"model={name} must be a subclass of api.EncoderModel, api.SklearnModel or their bases.")
    if not issubclass(kind.Settings, Settings):
        raise MlrlError(f"The Settings of model={name} must be a subclass of api.Settings.")
    model = kind(kind.Settings.parse(settings, "model"), vocabulary)
    model.registered_name = name  # a class may have two
    model.configure(optimizer or OptimizerSettings(), threshold, seed)
    return model
