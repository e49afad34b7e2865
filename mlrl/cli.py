"""The `mlrl` command. Nothing heavy is imported until Hydra has composed the config."""

import importlib
import sys
from pathlib import Path
from typing import Any, ClassVar

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from mlrl import __version__
from mlrl.config import CONF, job_name
from mlrl.runtime import tune_process

COMMANDS = {
    "train": "train a model, test its best epoch and write a run folder; -m runs a sweep",
    "cohort": "describe a cohort without training",
    "report": "write report.html and summary.csv for the runs in a folder",
    "probe": "fit five classifiers on the runs' frozen representations",
    "dashboard": "save a W&B workspace that compares runs",
    "predict": "score patients with a trained model",
    "embed": "export patient, visit and code vectors",
    "explain": "show which codes and visits moved a risk",
    "evaluate": "validate a trained model on other data",
}
USAGE = "\n".join(
    [
        "Usage: mlrl COMMAND [key=value ...]",
        "",
        *(f"  {name:10} {text}" for name, text in COMMANDS.items()),
        "",
        "`mlrl COMMAND --help` lists a command's keys.",
    ]
)

OmegaConf.register_new_resolver("job_name", lambda *, _root_: job_name(_root_), replace=True)
OmegaConf.register_new_resolver("either", lambda first, second: str(first or second), replace=True)
tune_process()


class SweepStart(Callback):
    """Notes the sweep's folder. Hydra only warns about an error in a callback, so `main` writes the summary."""

    started: ClassVar[list[tuple[Path, Any]]] = []

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        self.started.append((Path(config.hydra.sweep.dir), config.get("reference")))


def main(arguments: list[str] | None = None) -> None:
    command, *overrides = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(__version__ if command == "--version" else USAGE)
        return
    if command not in COMMANDS:
        sys.exit(f"mlrl has no command {command!r}.\n\n{USAGE}")
    program, sys.argv = sys.argv, [sys.argv[0], *overrides]
    try:
        hydra.main(str(CONF), command, "1.3")(_run)()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        sys.argv = program
    if SweepStart.started:
        from mlrl.commands.sweep import summarise_sweep

        _without_traceback(summarise_sweep, *SweepStart.started.pop())


def _run(config: DictConfig) -> Any:
    command = HydraConfig.get().job.config_name
    return _without_traceback(importlib.import_module(f"mlrl.commands.{command}").main, config)


def _without_traceback(command: Any, *arguments: Any) -> Any:
    from mlrl.errors import MlrlError

    try:
        return command(*arguments)
    except MlrlError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
