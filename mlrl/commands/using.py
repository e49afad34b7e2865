"""What the commands that use a trained model share."""

from pathlib import Path
from typing import Any, ClassVar, Self

from omegaconf import DictConfig

from mlrl.cohort.splits import CohortSettings
from mlrl.commands.common import plain, typed_keys
from mlrl.config import A_FILE, FIXED_BY_TRAINING, SPLIT_KEYS, input_paths, is_path_key
from mlrl.errors import MlrlError, Settings
from mlrl.report.console import counts_text, inputs_text, notes_text
from mlrl.scoring.inputs import Asked, Inputs
from mlrl.scoring.layout import read_new_records
from mlrl.scoring.saved import SavedModel
from mlrl.sources import source_defaults
from mlrl.sources.settings import Names, UserPath
from mlrl.sources.source import Source


class Use(Settings):
    """The keys of predict, embed, explain and evaluate."""

    run: UserPath
    out: UserPath
    accept_fields: Names
    plugins: Names
    data: dict[str, Any] | None = None
    task: dict[str, Any] | None = None
    typed: frozenset[str]  # the keys that the command line sets

    tests_patients: ClassVar[bool] = False  # so that it has a use for a split and for labels

    @classmethod
    def of(cls, config: DictConfig) -> Self:
        return cls.parse(plain(config) | {"typed": typed_keys()})

    @property
    def inputs(self) -> list[Path]:
        return input_paths(self.model_dump())

    def load_model(self) -> SavedModel:
        """Refuses a task other than the model's own."""
        model = SavedModel.load(self.run)
        for key in sorted(key for key in self.typed if key.split(".")[0] == "task"):
            name = key.partition(".")[2] or "name"
            trained = model.card.task.get(name)
            if is_path_key(key):
                if not (self.tests_patients and trained == A_FILE):
                    raise MlrlError(
                        f"{key} has a use only in evaluating a model that was trained with one. Leave it out."
                    )
            elif (given := (self.task or {}).get(name)) != trained and (given or (trained and given is not None)):
                raise MlrlError(f"The model was trained with task.{name}={trained}, which cannot change.")
        print(model.task.in_words() + (" The model was trained on synthetic data." if model.card.synthetic else ""))
        return model

    def read(self, model: SavedModel, asked: Asked) -> tuple[Inputs, Source]:
        """The data, held to the model's contract, and the source that read it. `asked` is as for `Inputs.prepare`."""
        records, source = read_new_records(model, self._stated(), with_outcome=self.tests_patients)
        inputs = Inputs.prepare(model, records, self.accept_fields, source.icd_map, asked)
        metadata, unknown = inputs.records.metadata, inputs.unknown
        count = len(inputs.records.patients)
        size = f"{count:,} {'synthetic ' if metadata.synthetic else ''}{'patient' if count == 1 else 'patients'}"
        print(
            f"Read {size}. The model does not know {unknown.sum():,} of their {len(unknown):,} codes.",
            inputs_text(model.card.tokenizer.features, [], metadata.unused_columns),
            *counts_text(metadata.excluded, metadata.noted),
            *notes_text(metadata.notes),
            sep="\n",
        )
        return inputs, source

    def _stated(self) -> dict[str, Any]:
        """The `data` keys that the user has set, on the command line or in a config file of their own."""
        if self.data is None:
            raise MlrlError("Say which patients to read, as in data=table data.path=visits.csv.")
        for key in SPLIT_KEYS:
            if self.data.get(key) and not self.tests_patients:
                raise MlrlError(f"data.{key} chooses whom to test, and this command reads everyone. Leave it out.")
        defaults = source_defaults(self.data["name"]) | CohortSettings().model_dump()
        stated = {
            key: value
            for key, value in self.data.items()
            if f"data.{key}" in self.typed or (key not in FIXED_BY_TRAINING and value != defaults.get(key))
        }
        if "saved_columns" in defaults and "columns" in stated:
            stated["columns"] = {
                role: heading
                for role, heading in stated["columns"].items()
                if f"data.columns.{role}" in self.typed or heading not in (role, [])
            }
        return {key: value for key, value in stated.items() if key not in SPLIT_KEYS}
