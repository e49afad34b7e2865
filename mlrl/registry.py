"""Models, tasks and sources by name: mlrl's own, and those that a plug-in registers."""

import importlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from mlrl.config import CONF
from mlrl.errors import MlrlError


class Registry:
    """The choices of one config group. A name leads only to code that mlrl ships or that the user has imported."""

    def __init__(self, group: str, built_in: Mapping[str, str]) -> None:
        """`built_in` gives the module that registers each of mlrl's own names. It is imported when first needed."""
        self.group = group
        self.built_in = built_in
        self.entries: dict[str, Any] = {}

    def register[Entry](self, name: str) -> Callable[[Entry], Entry]:
        """A decorator that files a class under `name`. It replaces an earlier one, as when a cell is run again."""
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
            raise MlrlError(f"A {self.group} choice needs a name of letters, digits and underscores, not {name!r}.")

        def add(entry: Entry) -> Entry:
            if self.built_in.get(name, entry.__module__) != entry.__module__:
                raise MlrlError(f"{self.group}={name} is one of mlrl's own. Register yours under another name.")
            self.entries[name] = entry
            return entry

        return add

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in self.entries

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise MlrlError(
                f"{self.group}={name} needs the plug-in that registers it. Add plugins=[FILE.py], or in Python import "
                f"it first. mlrl's own are {', '.join(self.built_in)}."
            )
        if name in self.built_in:
            importlib.import_module(self.built_in[name])
        return self.entries[name]

    def name_of(self, entry: object) -> str | None:
        return next((name for name, registered in self.entries.items() if registered is entry), None)

    def from_plugins(self) -> dict[str, Any]:
        return {name: entry for name, entry in self.entries.items() if name not in self.built_in}


def _options(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


CLINICAL_SCORES = dict.fromkeys(["age_sex", "charlson", "elixhauser", "lace"], "mlrl.models.clinical")
MODELS = Registry("model", {name: f"mlrl.models.{name}" for name in _options("model")} | CLINICAL_SCORES)
_OF_ONE_STAY = dict.fromkeys(["hospital_mortality", "long_stay"], "mlrl.cohort.stay_tasks")
_NEXT = {"next_diagnoses": "mlrl.cohort.next_diagnoses"}
TASKS = Registry("task", dict.fromkeys(_options("task"), "mlrl.cohort.tasks") | _OF_ONE_STAY | _NEXT)
_MIMIC = dict.fromkeys(["mimic3", "mimic4"], "mlrl.sources.mimic")
SOURCES = Registry("data", {name: f"mlrl.sources.{name}" for name in _options("data")} | _MIMIC)
