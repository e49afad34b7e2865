"""What every model is: a LightningModule from a Batch to an Output, which validates, tests, predicts and reloads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pytorch_lightning import LightningModule
from torch import Tensor

from mlrl import errors
from mlrl.cohort.target_spec import TargetKind
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.config import without_files
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.errors import MlrlError
from mlrl.evaluation.threshold import fixed_threshold
from mlrl.models.targets import TARGETS
from mlrl.registry import MODELS

Rate = Annotated[float, Field(ge=0, lt=1)]
WHO_CAN = {
    "horizons": "give risks for task.horizons. Use a neural model, lr, lightgbm or an ensemble of them, or task.days",
    "categories": "predict the next diagnoses. Use a neural model, such as mlrl_plus or retain",
}


@dataclass(frozen=True)
class Output:
    """What a model makes of a batch. All but the logits are optional."""

    logits: Tensor  # [B, R]; one for a yes-or-no outcome
    patient: Tensor | None = None  # [B, width]
    visits: Tensor | None = None  # [S, width]
    attention: Tensor | None = None  # [S]
    penalty: Tensor | float = 0.0

    def __post_init__(self) -> None:
        if self.logits.ndim != 2:
            raise MlrlError(f"An Output's logits need the shape [samples, 1], not {list(self.logits.shape)}.")

    @property
    def logit(self) -> Tensor:
        """[B] of a yes-or-no outcome."""
        if self.logits.shape[1] > 1:
            raise MlrlError(
                "This question has several logits. Pass Output.logits to self.target.loss, or use self.loss."
            )
        return self.logits[:, 0]


class VisitVariants(NamedTuple):
    """A batch's visits as vectors, from which a model can score it with any one code or visit left out."""

    intact: Tensor  # [V, width]; an empty visit's is zero
    without_code: Tensor  # [K, width] each code's visit without it
    read: Callable[[Tensor, Batch], Output]  # from any batch's visit vectors [V, width]


class Start(NamedTuple):
    """The model that another starts from."""

    model: Model
    same_outcome: bool


class OptimizerSettings(errors.Settings):
    """The `optimizer` keys."""

    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    batch_size: PositiveInt = 500
    patience: PositiveInt = 5


class Model(LightningModule):
    """Subclass EncoderModel or SklearnModel, or for more freedom NeuralModel or ExactModel.

    Validation and test log `val_` and `test_` followed by `loss`, `auroc`, `auprc` and `f1`.
    """

    Settings: ClassVar[type[errors.Settings]] = errors.Settings  # its `model` keys
    predicts: ClassVar[tuple[TargetKind, ...]] = ("yes_or_no",)

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings = settings
        self.vocabulary = vocabulary
        self.registered_name = MODELS.name_of(type(self))
        if (kind := vocabulary.target.kind) not in self.predicts:
            raise MlrlError(f"model={self.registered_name} cannot {WHO_CAN[kind]}.")
        self.target = TARGETS[kind](vocabulary)
        self._scored: dict[int, list[tuple[Tensor, Tensor]]] = {}  # logits and targets, by dataloader
        self.configure(OptimizerSettings(), threshold="prevalence", seed=0)

    def configure(self, optimizer: OptimizerSettings, threshold: str, seed: int) -> None:
        """Makes these config keys and its own settings its `hparams`. `threshold` is the rule for F1's.

        They are plain values with no path, whatever a subclass saved before, since checkpoints and loggers get them.
        """
        self.hparams.clear()
        self.save_hyperparameters(
            {
                "model": {"name": self.registered_name, **without_files(self.settings)},
                "learning_rate": optimizer.learning_rate,
                "weight_decay": optimizer.weight_decay,
                "threshold": threshold,
                "seed": seed,
            }
        )

    def initialise(self, data: CohortDataModule) -> None:
        """Sets the starting weights that come from the training samples or from a file. Only a new model gets it."""

    def start_from(self, earlier: Model, data: CohortDataModule, same_outcome: bool) -> None:
        """Takes over what an earlier model of its kind has learned. That comes after `initialise`."""
        raise MlrlError(f"model={self.registered_name} cannot be trained further. Use update=recalibrate.")

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError

    def code_vectors(self) -> Tensor | None:
        """[vocabulary, width], for a model that learns them."""
        return None

    def visit_variants(self, batch: Batch) -> VisitVariants | None:
        """A short cut for explanations, for a model that would be slow to encode a visit again for each code."""
        return None

    def held_out_logits(self, data: CohortDataModule) -> Tensor | None:
        """For a model that also learns from the validation patients: a score that each sample had no part in.

        It is [samples of the cohort, R], with NaN for those that it has none for, such as the test patients'.
        """
        return None

    # Validation, test and prediction.

    def validation_logits(self, batch: Batch) -> Tensor:
        """[B, R] for a batch of the validation samples."""
        return self(batch).logits.float()

    def _check_batch(self, batch: Any, *_: Any, **__: Any) -> None:
        first = batch[0] if isinstance(batch, list) else batch
        self.check_vocabulary(getattr(first, "vocabulary_digest", None))

    on_train_batch_start = on_validation_batch_start = on_test_batch_start = on_predict_batch_start = _check_batch

    def check_vocabulary(self, digest: str | None) -> None:
        if digest not in (None, self.vocabulary.digest):
            raise MlrlError(
                "These samples have another vocabulary than the model, as each data set and fold has its own. To score "
                "other data, use predict or evaluate on api.calibrate(model, the datamodule that it was fitted on)."
            )

    def on_validation_epoch_start(self) -> None:
        self._scored.clear()

    def validation_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._scored.setdefault(dataloader_idx, []).append((self.validation_logits(batch), batch.targets))

    def on_validation_epoch_end(self) -> None:
        for suffix, logits, targets in self._gathered():
            self._log_metrics(
                "val", suffix, logits, targets, self.target.threshold(self.hparams["threshold"], logits, targets)
            )

    def on_test_epoch_start(self) -> None:
        self._scored.clear()

    def test_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._scored.setdefault(dataloader_idx, []).append((self(batch).logits.float(), batch.targets))

    def on_test_epoch_end(self) -> None:
        """The threshold comes from the validation samples, never from the test's. Without them it is a fixed one."""
        threshold, data = fixed_threshold(self.hparams["threshold"]), self.datamodule
        if data:
            scored = [(self.validation_logits(self.on_device(one)), one.targets) for one in data.monitored.batches()]
            threshold = self.target.threshold(self.hparams["threshold"], *map(torch.cat, zip(*scored, strict=True)))
        for suffix, logits, targets in self._gathered():
            self._log_metrics("test", suffix, logits, targets, threshold)

    def predict_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Probabilities, not calibrated: [B], or with a column for each horizon or category."""
        return self.target.probability(self(batch).logits)

    @property
    def datamodule(self) -> CohortDataModule | None:
        """The Trainer's, unless it was given plain loaders or another kind."""
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, CohortDataModule) else None

    def on_device(self, batch: Batch) -> Batch:
        """Prepares a batch as the Trainer does those of its own loops."""
        self.check_vocabulary(batch.vocabulary_digest)
        return self.trainer.precision_plugin.convert_input(batch).to(self.device)

    def _gathered(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """For each dataloader: Lightning's suffix for its metrics, and the logits and targets of all processes."""
        scored, self._scored = self._scored, {}
        for number, batches in scored.items():
            own = [torch.cat(parts).cpu() for parts in zip(*batches, strict=True)]
            shares = [own] * self.trainer.world_size
            if self.trainer.world_size > 1:
                torch.distributed.all_gather_object(shares, own)
            logits, targets = map(torch.cat, zip(*shares, strict=True))
            check_finite(logits, "A score")
            yield (f"/dataloader_idx_{number}" if len(scored) > 1 else ""), logits, targets

    def _log_metrics(self, split: str, suffix: str, logits: Tensor, targets: Tensor, threshold: float) -> None:
        for name, value in self.target.measure(logits, targets, threshold).items():
            key = f"{split}_{name}{suffix}"
            self.log(key, value, prog_bar=name == "auroc", sync_dist=True, add_dataloader_idx=False)

    # Checkpoints. The vocabulary is kept out of the hyperparameters, which loggers publish.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["vocabulary"] = self.vocabulary.as_json()

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Any,
        map_location: Any = "cpu",
        strict: bool = True,
        weights_only: bool = True,
        **keys: Any,
    ) -> Self:
        """The model in a Trainer's checkpoint. Called on a base class, it finds the registered class by its name.

        `keys` replace the saved `model` keys, as in dropout=0.1.
        """
        checkpoint = torch.load(checkpoint_path, map_location=map_location, weights_only=weights_only)
        if "vocabulary" not in checkpoint:
            raise MlrlError(
                f"{checkpoint_path} does not describe its model. Open its run with api.load(FOLDER).module."
            )
        saved = checkpoint["hyper_parameters"]
        settings = saved["model"] | keys
        name = settings.pop("name")
        kind = MODELS[name] if name in MODELS and issubclass(MODELS[name], cls) else cls
        model = kind(kind.Settings.parse(settings, "model"), Vocabulary.from_json(checkpoint["vocabulary"]))
        optimizer = OptimizerSettings(learning_rate=saved["learning_rate"], weight_decay=saved["weight_decay"])
        model.configure(optimizer, saved["threshold"], saved["seed"])
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"], strict=strict)
        return model.to(next(iter(checkpoint["state_dict"].values())).device)


def check_finite(values: Tensor, what: str) -> None:
    if not values.isfinite().all():
        raise MlrlError(f"{what} is not finite, so there is no result. Lower optimizer.learning_rate and train again.")
