"""What the commands that use a trained model share."""

from typing import Any, Self

from omegaconf import DictConfig

from mlrl.commands.common import plain, source_keys
from mlrl.config import input_paths
from mlrl.errors import MlrlError, Settings
from mlrl.files import check_not_inputs
from mlrl.report.console import counts_text
from mlrl.sources import read_records
from mlrl.sources.settings import UserPath
from mlrl.training.folder import OUTPUTS
from mlrl.training.inputs import Inputs, settings_for
from mlrl.training.saved import SavedModel


class Use(Settings):
    run: UserPath
    out: UserPath
    data: dict[str, Any] | None = None
    task: dict[str, Any] | None = None

    @classmethod
    def of(cls, config: DictConfig) -> Self:
        return cls.parse(plain(config))

    def load_model(self, *output_names: str) -> SavedModel:
        """Also checks that the files `output_names` in `out`, or else `out` itself, replace no input."""
        outputs = [self.out / name for name in output_names] or [self.out]
        check_not_inputs(outputs, [*input_paths(self.model_dump()), *(self.run / name for name in (*OUTPUTS, "model"))])
        model = SavedModel.load(self.run)
        print(
            model.card.task.in_words() + (" The model was trained on synthetic data." if model.card.synthetic else "")
        )
        return model

    def read(self, model: SavedModel) -> Inputs:
        if self.data is None:
            raise MlrlError("Say which patients to read, as in data=table data.path=visits.csv.")
        inputs = Inputs.prepare(model, read_records(settings_for(model.card, source_keys(self.data))))
        facts, unknown = inputs.records.facts, inputs.unknown
        size = f"{len(inputs.records.patients):,} {'synthetic ' if facts.synthetic else ''}patients"
        print(
            f"Read {size}. The model does not know {unknown.sum():,} of their {len(unknown):,} codes.",
            *counts_text(facts.excluded, facts.noted),
            sep="\n",
        )
        return inputs
