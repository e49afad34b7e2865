"""The Python interface: runs from a notebook, the pieces for your own Trainer, and what a plug-in builds on.

No function here changes the caller's random state, warning filters, logging or Hydra.
"""

from mlrl.api.pieces import build_model, calibrate, datamodule
from mlrl.api.runs import CohortSummary, Run, cohort, compare, train
from mlrl.api.trained import Model, load
from mlrl.cohort.forecast import Forecast, Outcome
from mlrl.cohort.samples import Anchors, Exclusion, Samples
from mlrl.cohort.task import Task
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.cohort.windows import EventForecast
from mlrl.data.batch import Batch
from mlrl.errors import MlrlError, Settings
from mlrl.models.base import Output
from mlrl.models.embedding import CodeEmbedding
from mlrl.models.encoder import EncoderModel, Encoding
from mlrl.models.estimator import SklearnModel
from mlrl.models.exact import ExactModel
from mlrl.models.neural import NeuralModel, TrainingStage
from mlrl.registry import MODELS, SOURCES, TASKS
from mlrl.sources.records import Records
from mlrl.sources.source import Source

register_model = MODELS.register
register_task = TASKS.register
register_source = SOURCES.register

__all__ = [
    "Anchors",
    "Batch",
    "CodeEmbedding",
    "CohortSummary",
    "EncoderModel",
    "Encoding",
    "EventForecast",
    "ExactModel",
    "Exclusion",
    "Forecast",
    "MlrlError",
    "Model",
    "NeuralModel",
    "Outcome",
    "Output",
    "Records",
    "Run",
    "Samples",
    "Settings",
    "SklearnModel",
    "Source",
    "Task",
    "TrainingStage",
    "Vocabulary",
    "build_model",
    "calibrate",
    "cohort",
    "compare",
    "datamodule",
    "load",
    "register_model",
    "register_source",
    "register_task",
    "train",
]
