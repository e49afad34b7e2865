"""The models. `model.name` is the name of a module here, whose `MODEL` is the class."""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

from mlrl.cohort.vocabulary import Vocabulary
from mlrl.errors import MlrlError
from mlrl.models.base import Model


def build_model(config: Mapping[str, Any], vocabulary: Vocabulary) -> Model:
    """Only this package's own modules are looked at, so a saved model cannot name other code."""
    settings = dict(config)
    name = settings.pop("name", None)
    known = name in [module.name for module in pkgutil.iter_modules(__path__)]
    model = getattr(importlib.import_module(f"{__name__}.{name}"), "MODEL", None) if known else None
    if model is None:
        raise MlrlError(f"This version of mlrl has no model called {name!r}.")
    return model(model.Settings.parse(settings, "model"), vocabulary)
