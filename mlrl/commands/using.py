"""What the commands that use a trained model share."""

from pathlib import Path
from typing import Any, ClassVar, Self

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from mlrl.cohort.splits import CohortSettings
from mlrl.commands.common import plain
from mlrl.config import input_paths
from mlrl.errors import MlrlError, Settings
from mlrl.report.console import counts_text, inputs_text, notes_text
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.layout import FIXED, read_new_records
from mlrl.scoring.saved import SavedModel
from mlrl.sources import source_defaults
from mlrl.sources.settings import Names, SourceSettings, UserPath

SPLIT_KEYS = ("splits", "test_after")


class Use(Settings):
    run: UserPath
    out: UserPath
    accept_fields: Names
    data: dict[str, Any] | None = None
    task: dict[str, Any] | None = None
    typed: frozenset[str]  # the keys that the command line sets

    tests_patients: ClassVar[bool] = False  # so that it has a use for a split and for labels

    @classmethod
    def of(cls, config: DictConfig) -> Self:
        typed = {override.lstrip("+").partition("=")[0] for override in HydraConfig.get().overrides.task}
        return cls.parse(plain(config) | {"typed": typed})

    @property
    def inputs(self) -> list[Path]:
        return input_paths(self.model_dump())

    def load_model(self) -> SavedModel:
        """Refuses a task other than the model's own."""
        model = SavedModel.load(self.run)
        task = model.card.task
        for key in sorted(key for key in self.typed if key.split(".")[0] == "task"):
            name = key.partition(".")[2] or "name"
            if name != "path" and (self.task or {}).get(name) != getattr(task, name, None):
                raise MlrlError(
                    f"The model was trained with task.{name}={getattr(task, name, None)}, which cannot change."
                )
        if "task.path" in self.typed and not (self.tests_patients and task.name == "labels"):
            raise MlrlError("task.path has a use only in evaluating a model of task=labels. Leave it out.")
        print(task.in_words() + (" The model was trained on synthetic data." if model.card.synthetic else ""))
        return model

    def read(self, model: SavedModel) -> tuple[Inputs, SourceSettings]:
        """The data, held to the model's contract, and the settings that read it."""
        records, settings = read_new_records(model.card, self._stated())
        inputs = Inputs.prepare(model, records, self.accept_fields)
        facts, unknown = inputs.records.facts, inputs.unknown
        size = f"{len(inputs.records.patients):,} {'synthetic ' if facts.synthetic else ''}patients"
        print(
            f"Read {size}. The model does not know {unknown.sum():,} of their {len(unknown):,} codes.",
            inputs_text(model.card.features, [], facts.unused_columns),
            *counts_text(facts.excluded, facts.noted),
            *notes_text(facts.notes),
            sep="\n",
        )
        return inputs, settings

    def _stated(self) -> dict[str, Any]:
        """The `data` keys that the user has set, on the command line or in a config file of their own."""
        if self.data is None:
            raise MlrlError("Say which patients to read, as in data=table data.path=visits.csv.")
        for key in SPLIT_KEYS:
            if self.data[key] and not self.tests_patients:
                raise MlrlError(f"data.{key} chooses whom to test, and this command reads everyone. Leave it out.")
        defaults = source_defaults(self.data["name"]) | CohortSettings().model_dump()
        stated = {
            key: value
            for key, value in self.data.items()
            if f"data.{key}" in self.typed or (key not in FIXED and value != defaults.get(key))
        }
        if "columns" in stated:
            stated["columns"] = {
                role: heading
                for role, heading in stated["columns"].items()
                if f"data.columns.{role}" in self.typed or heading not in (role, [])
            }
        return {key: value for key, value in stated.items() if key not in SPLIT_KEYS}
