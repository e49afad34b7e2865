"""What every model is: a LightningModule from a Batch to an Output, which validates, tests, predicts and reloads."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pytorch_lightning import LightningModule
from torch import Tensor

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.errors import MlrlError
from mlrl.evaluation.threshold import choose_threshold, fixed_threshold
from mlrl.models.targets import BinaryTarget
from mlrl.registry import MODELS

Rate = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class Output:
    """What a model makes of a batch. All but the logits are optional."""

    logits: Tensor  # [B, T]
    patient: Tensor | None = None  # [B, width]
    visits: Tensor | None = None  # [S, width]
    attention: Tensor | None = None  # [S]
    penalty: Tensor | float = 0.0

    @property
    def logit(self) -> Tensor:
        """[B] of the task's own outcome."""
        return self.logits[:, 0]


class VisitVariants(NamedTuple):
    """A batch's visits as vectors, from which a model can score it with any one code or visit left out."""

    intact: Tensor  # [V, width]; an empty visit's is zero
    without_code: Tensor  # [K, width] each code's visit without it
    read: Callable[[Tensor, Batch], Output]  # from any batch's visit vectors [V, width]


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

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings = settings
        self.vocabulary = vocabulary
        self.target = BinaryTarget()
        self._scored: list[tuple[Tensor, Tensor]] = []
        self.configure(OptimizerSettings(), threshold="prevalence")

    def configure(self, optimizer: OptimizerSettings, threshold: str) -> None:
        """Sets how it is trained, and the rule for F1's threshold, as the config keys of those names do."""
        self.optimizer_settings, self.threshold_rule = optimizer, threshold
        self.save_hyperparameters(
            {
                "model": {"name": MODELS.name_of(type(self)), **self.settings.model_dump(mode="json")},
                "optimizer": optimizer.model_dump(),
                "threshold": threshold,
            }
        )

    def initialise(self, data: CohortDataModule) -> None:
        """Sets the starting weights that depend on the training samples. It is called once, on a new model."""

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError

    def code_vectors(self) -> Tensor | None:
        """[vocabulary, width], for a model that learns them."""
        return None

    def visit_variants(self, batch: Batch) -> VisitVariants | None:
        """A short cut for explanations, for a model that would be slow to encode a visit again for each code."""
        return None

    # Validation, test and prediction.

    def on_validation_epoch_start(self) -> None:
        self._scored.clear()

    def validation_step(self, batch: Batch, batch_idx: int = 0) -> None:
        self._scored.append((self(batch).logits.float(), batch.targets))

    def on_validation_epoch_end(self) -> None:
        logits, targets = self._all_scored()
        self._log_metrics("val", logits, targets, self._threshold(logits, targets))

    def on_test_epoch_start(self) -> None:
        self._scored.clear()

    def test_step(self, batch: Batch, batch_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        """The threshold comes from the validation samples, never from the test's. Without them it is a fixed one."""
        logits, targets = self._all_scored()
        threshold, data = fixed_threshold(self.threshold_rule), self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, CohortDataModule):
            for batch in data.val.batches():
                self.validation_step(self.trainer.precision_plugin.convert_input(batch).to(self.device))
            threshold = self._threshold(*self._own_scored())
        self._log_metrics("test", logits, targets, threshold)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """[B] probabilities, not calibrated."""
        return self.target.probability(self(batch).logits)

    def _own_scored(self) -> tuple[Tensor, Tensor]:
        """Takes out the logits and targets that this process has scored."""
        logits, targets = (torch.cat(parts).cpu() for parts in zip(*self._scored, strict=True))
        self._scored.clear()
        return logits, targets

    def _all_scored(self) -> tuple[Tensor, Tensor]:
        own = self._own_scored()
        shares = [own] * self.trainer.world_size
        if self.trainer.world_size > 1:
            torch.distributed.all_gather_object(shares, own)
        logits, targets = map(torch.cat, zip(*shares, strict=True))
        check_finite(logits, "A score")
        return logits, targets

    def _threshold(self, logits: Tensor, targets: Tensor) -> float:
        label = targets[:, 0].bool().numpy()
        if not label.any():
            return fixed_threshold(self.threshold_rule)
        return choose_threshold(self.threshold_rule, label, self.target.probability(logits).numpy())

    def _log_metrics(self, split: str, logits: Tensor, targets: Tensor, threshold: float) -> None:
        for name, value in self.target.measure(logits, targets, threshold).items():
            self.log(f"{split}_{name}", value, prog_bar=name == "auroc", sync_dist=True)

    # Checkpoints. The vocabulary is kept out of the hyperparameters, which loggers publish.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["vocabulary"] = asdict(self.vocabulary)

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
        model = kind(kind.Settings.parse(settings, "model"), Vocabulary(**checkpoint["vocabulary"]))
        model.configure(OptimizerSettings.parse(saved["optimizer"]), saved["threshold"])
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"], strict=strict)
        return model.to(next(iter(checkpoint["state_dict"].values())).device)


def check_finite(values: Tensor, what: str) -> None:
    if not values.isfinite().all():
        raise MlrlError(f"{what} is not finite, so there is no result. Lower optimizer.learning_rate and train again.")
