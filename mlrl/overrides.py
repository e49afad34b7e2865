"""Letting paths and headings be typed as they are, where Hydra's grammar would need them in quotes within the shell's.

A question's file, as in task=heart_failure.yaml, is turned into overrides here too. So are the model and the
question that init=RUN implies.
"""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf import OmegaConf

from mlrl.config import A_FILE, is_path_key
from mlrl.errors import MlrlError
lazy from mlrl.files import read_json

FOLDER_KEYS = ("run", "runs", "out", "resume", "init")
# Among a saved model's `task` keys, what stands for a key that was left null, or for a file of that run's own.
NO_CHOICE: tuple[Any, ...] = (None, [], A_FILE)
UNSET = (("index", "every"), ("death", "negative"), ("history_days", 0), ("gap_days", 0))


def is_sweep(arguments: Sequence[str]) -> bool:
    return "-m" in arguments or "--multirun" in arguments


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def for_hydra(arguments: Sequence[str]) -> list[str]:
    """The arguments, with each value quoted that Hydra would refuse, or would not read as the path that it is.

    The keys of a question's file come first, so that any that is typed as well takes its place.
    """
    files = [argument for argument in arguments if re.fullmatch(r"task=.+\.ya?ml['\"]?", argument, re.IGNORECASE)]
    typed = [_quoted_override(argument, is_sweep(arguments)) for argument in arguments if argument not in files]
    # Hydra takes its flags, such as -m, only before or after all overrides.
    first = next((place for place, argument in enumerate(typed) if "=" in argument and argument[0] != "-"), len(typed))
    from_files = [override for file in files for override in _question_in(file.removeprefix("task=").strip("'\""))]
    return [*typed[:first], *_implied_by_init([*from_files, *typed]), *from_files, *typed[first:]]


def _implied_by_init(overrides: Sequence[str]) -> list[str]:
    """The choice of model and the question of the run to start from, as far as `overrides` leave them open."""
    typed = {key_of(override): override for override in overrides}
    if typed.get("init", "init=null") == "init=null":
        return []
    (parsed,) = OverridesParser.create().parse_overrides([typed["init"]])
    runs: Any = parsed.sweep_string_iterator() if parsed.is_sweep_override() else [parsed.value()]
    first, *others = (_choices_of(Path(str(run).strip("'\"")).expanduser(), typed.keys()) for run in runs)
    if any(other != first for other in others):
        raise MlrlError("The runs of init differ in their model or question. Give those, or sweep over each apart.")
    return first


def _choices_of(run: Path, typed: Collection[str]) -> list[str]:
    """Nothing for a folder with no readable model, which loading it will then explain."""
    path = next((path for path in (run / "model/model.json", run / "model.json") if path.is_file()), None)
    card = read_json(path) if path else None
    if not (isinstance(card, dict) and all(isinstance(card.get(group), dict) for group in ("model", "task"))):
        return []
    chosen = [f"{group}={card[group].get('name')}" for group in ("model", "task") if group not in typed]
    if "task" in typed:
        return chosen
    replaced = {"name", *(["days"] if "task.horizons" in typed or card["task"].get("horizons") else [])}
    replaced |= {"horizons"} if "task.days" in typed else set()
    keys = {key: value for key, value in card["task"].items() if key not in replaced and value not in NO_CHOICE}
    return chosen + [f"++task.{key}={_as_override(value)}" for key, value in keys.items() if (key, value) not in UNSET]


def _question_in(name: str) -> list[str]:
    """The overrides that a YAML file of `task` keys stands for. A file that it names lies beside it."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise MlrlError(f"task={name} is no file. For a sweep over several, put them in task/ under a --config-dir.")
    try:
        keys = OmegaConf.to_container(OmegaConf.load(path))
    except (yaml.YAMLError, UnicodeError) as error:
        raise MlrlError(f"task={name} is not YAML in UTF-8: {error}") from None
    keys = keys if isinstance(keys, dict) else {}
    parents = keys.pop("defaults", None)  # as the same file has under a --config-dir
    task = keys.pop("name", parents[0] if parents and isinstance(parents, list) else None)
    if not re.fullmatch(r"[\w-]+", task if isinstance(task, str) else "", re.ASCII):
        raise MlrlError(f"task={name} must hold `task` keys, with a line such as `name: diagnosis` that names a task.")
    overrides = [f"task={task}"]
    for key, value in keys.items():
        if isinstance(value, str) and (path.parent / value).is_file():
            value = str(path.parent / value)
        overrides.append(f"task.{key!s}={_as_override(value)}")
    return overrides


def _as_override(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_as_override, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_as_override(inner)}' for key, inner in value.items())}}}"
    return _quoted(value) if isinstance(value, str) else json.dumps(value)


def _quoted_override(override: str, sweep: bool) -> str:
    key, _, value = override.partition("=")
    if not re.fullmatch(r"\+{0,2}\w[\w.]*", key) or value in ("", "null") or value.startswith(("'", '"')):
        return override
    if key_of(override) == "data.icd_map" and value.lower() in ("true", "false"):  # which name no file
        return override
    is_path = key_of(override) in FOLDER_KEYS or is_path_key(key_of(override))
    if _parses(override) and (sweep or not is_path) and not (is_path and value.isdecimal()):
        return override
    if value.startswith("[") and value.endswith("]") and not is_path:
        return f"{key}=[{_quoted_items(value[1:-1])}]"
    return f"{key}={_quoted_items(value) if sweep else _quoted(value)}"


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return False
    return True


def _quoted_items(items: str) -> str:
    return ",".join(_quoted(item.strip().strip("'\"")) for item in items.split(","))


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def explained(error: Exception, command: str) -> str:
    """Hydra's error in plainer words."""
    if unknown := re.match(r"Could not override '([^']+)'", str(error)):
        if unknown[1].startswith("trainer."):
            return f"To add an argument of the Trainer, put a plus before it: +{unknown[1]}=..."
        return f"{unknown[1]} is no key of this command, data, task or model. `mlrl {command} --help` lists the keys."
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Quote a value that has special characters: \"key='a (b)'\"."
    message = str(error).partition("Config search path:")[0].strip()
    if re.search(r"Could not find '(model|task|data|callbacks|experiment)/", message):
        message += "\nFor one of your own, add plugins=[FILE.py] or --config-dir FOLDER."
    return message
