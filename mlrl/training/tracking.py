"""A run's Lightning logger. W&B gets settings and metrics only, and trouble there never stops training."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypedDict

from pydantic import PositiveFloat
from pytorch_lightning.loggers import CSVLogger, WandbLogger
from pytorch_lightning.utilities.rank_zero import rank_zero_only
lazy import wandb
lazy from wandb.sdk.lib.wbauth import read_netrc_auth

from mlrl.arrays import digest
from mlrl.config import nested
from mlrl.errors import Settings
from mlrl.files import writing
from mlrl.models.neural import OUTCOME
from mlrl.results import Identity, Result, experiment_key, flat

# By default W&B also records the console, the command line, the host, the git remote and the installed packages.
ONLY_WHAT_IS_LOGGED: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "save_code": False,
    "host": "mlrl",
    "username": "mlrl",
    "program": "mlrl",
    "silent": True,
    "symlink": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class LoggerSettings(Settings):
    name: Literal["wandb", "csv"]
    mode: Literal["auto", "online", "offline"] = "auto"
    project: str = "mlrl"
    entity: str | None = None
    timeout: PositiveFloat = 30


class WandbConfig(TypedDict):
    model: str
    data: str
    task: str
    seed: int
    fold: int | str
    synthetic: bool
    comparison: str  # the same for the runs that share a table in the report
    experiment: str  # the same for those that share a row of it
    settings: dict[str, Any]  # nested, since W&B cannot filter on a key with a dot in it


def wandb_config(identity: Identity, synthetic: bool) -> WandbConfig:
    settings = identity["settings"]
    model, data, task = settings["model.name"], settings["data.name"], settings["task.name"]
    untested = "" if settings["test"] else ", validation only"
    return {
        "model": model,
        "data": data,
        "task": task,
        "seed": identity["seed"],
        "fold": identity["fold"],
        "synthetic": synthetic,
        "comparison": f"{task} on {data} {identity['fingerprint'][:6]}{untested}",
        "experiment": f"{model} {digest(experiment_key(identity))[:6]}",
        "settings": nested(settings),
    }


def csv_logger(folder: Path, private: bool) -> CSVLogger:
    """Writes logs/version_N/metrics.csv, with a new N on resuming."""
    if private:
        with writing(folder / "logs"):
            (folder / "logs").mkdir(0o700, exist_ok=True)
    return CSVLogger(folder, name="logs")


class PrivateWandbLogger(WandbLogger):
    """Logs to a run that `start_wandb` began. With `silent` it sends no metrics, for those of too few patients."""

    def __init__(self, run: Any, silent: bool) -> None:
        super().__init__(experiment=run, id=run.id, project=run.project, save_dir=Path(run.dir).parents[2])
        self.silent = silent
        self.stage = OUTCOME

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process attaches to the same run. The base class would first print a needless warning."""
        return vars(self) | {"_experiment": None, "_attach_id": self.experiment.id}

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """val_auroc is shown as val/auroc, and epochs count from one."""
        if self.silent:
            return
        values = {name: value for name, value in metrics.items() if name != "epoch"}
        if self.stage != OUTCOME:
            values = {f"pretraining/{self.stage}": values["train_loss"]} if "train_loss" in values else {}
        else:
            values = {_in_section(name): value for name, value in values.items()}
            values |= {"epoch": metrics["epoch"] + 1} if "epoch" in metrics else {}
        with _warn_on_failure("logging"):
            super().log_metrics(values, step)

    def log_result(self, result: Result) -> None:
        if self.silent:
            return
        run = self.experiment
        with _warn_on_failure("logging"):
            final: dict[str, Any] = {f"test/{name}": value for name, value in flat(result["test"]).items()}
            final |= {f"best_val/{name}": value for name, value in flat(result["val"]).items()}
            for name, curve in result.get("test_curves", {}).items():
                table = wandb.Table(columns=list(curve), data=list(map(list, zip(*curve.values(), strict=True))))
                # A table that is bound to its run is not staged as an artifact, which would record local paths.
                table.bind_to_run(run, f"charts/{name}_table", run.step)
                x, y = curve
                final[f"charts/{name}"] = wandb.plot.line(table, x, y, title=name.replace("_", " "))
            run.log(final)

    def finish(self, failed: bool) -> None:
        with _warn_on_failure("finishing"):
            self.experiment.finish(exit_code=int(failed))


def _in_section(name: str) -> str:
    split, _, metric = name.partition("_")
    return f"{split}/{metric}" if split in ("train", "val") and metric else name


def start_wandb(
    settings: LoggerSettings, folder: Path, group: str, config: WandbConfig, public: bool, run_id: str | None
) -> Any:
    """The W&B run, or None if none will start. It continues `run_id`. Only `public` data goes online unasked."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    waits: dict[str, Any] = dict.fromkeys(["init_timeout", "finish_timeout", "login_timeout"], settings.timeout)
    modes: list[Any] = ["online", "offline"] if _goes_online(settings, public) else ["offline"]
    for mode in modes:
        with _warn_on_failure(f"starting an {mode} run"):
            run = wandb.init(
                project=settings.project,
                entity=settings.entity,
                dir=folder,
                mode=mode,
                id=run_id,
                resume="allow" if run_id else None,
                name=f"{config['model']}-fold{config['fold']}-seed{config['seed']}",
                group=group,
                job_type=config["model"],
                tags=["synthetic"] if config["synthetic"] else [],
                config=dict(config),
                reinit="create_new",
                settings=wandb.Settings(**ONLY_WHAT_IS_LOGGED, **waits),
            )
            for prefix in ("train", "val"):
                run.define_metric(f"{prefix}/*", step_metric="epoch")
            return run
    return None


def latest_run_id(folder: Path) -> str | None:
    """Of the W&B runs that a run folder holds. Their folders are named [offline-]run-DATE_TIME-ID."""
    begun = sorted(path.name.partition("run-")[2] for path in folder.glob("wandb/*run-*-*"))
    return begun[-1].partition("-")[2] if begun else None


def has_key() -> bool:
    return bool(os.environ.get("WANDB_API_KEY") or read_netrc_auth(host=wandb.setup().settings.base_url))


def _goes_online(settings: LoggerSettings, public: bool) -> bool:
    allowed = public and os.environ.get("WANDB_MODE", "online") == "online"
    if settings.mode == "offline" or (settings.mode == "auto" and not allowed):
        return False
    with _warn_on_failure("looking for its key"):
        if has_key():
            return True
    if settings.mode == "online":
        print("W&B has no key, so this run stays offline. Run `wandb login` first.", file=sys.stderr)
    return False


@contextmanager
def _warn_on_failure(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = (str(error) or type(error).__name__).splitlines()[0][:150]
        print(
            f"W&B failed while {action} ({cause}). The run goes on, and its folder has every result.", file=sys.stderr
        )
