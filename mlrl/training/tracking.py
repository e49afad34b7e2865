"""Weights & Biases: one run for each job, with settings and metrics only. Trouble there never stops training."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveFloat

from mlrl.errors import Settings
from mlrl.training.progress import Epoch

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


class Logger(Settings):
    name: Literal["wandb", "csv"]
    mode: Literal["auto", "online", "offline"] = "auto"
    project: str = "mlrl"
    entity: str | None = None
    timeout: PositiveFloat = 30


class Tracker:
    def __init__(self, logger: Logger, folder: Path, group: str, settings: Mapping[str, Any], public: bool) -> None:
        self.run: Any = None
        self.epochs_sent = 0
        if logger.name == "csv":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        for mode in ["online", "offline"] if _goes_online(logger, public) else ["offline"]:
            with _forgiven(f"starting an {mode} run"):
                self.run = _start(logger, folder, group, settings, mode)
                break

    def log_epochs(self, epochs: list[Epoch]) -> None:
        if self.run is None:
            return
        with _forgiven("logging"):
            for epoch in epochs[self.epochs_sent :]:
                values = {name: value for name, value in epoch.items() if name not in ("stage", "epoch")}
                if "val_auroc" in values:
                    self.run.log(
                        {"epoch": epoch["epoch"]} | {name.replace("_", "/", 1): value for name, value in values.items()}
                    )
                else:
                    self.run.log({f"pretraining/{epoch['stage']}": epoch["train_loss"]})
        self.epochs_sent = len(epochs)

    def log_result(self, result: Mapping[str, Any]) -> None:
        if self.run is None:
            return
        import wandb

        with _forgiven("logging"):
            final = {f"test/{name}": value for name, value in (result["test"] or {}).items()}
            final |= {f"best_val/{name}": value for name, value in result["val"].items()}
            for name, curve in result.get("test_curves", {}).items():
                table = wandb.Table(columns=list(curve), data=list(map(list, zip(*curve.values(), strict=True))))
                # A table that is bound to its run is not staged as an artifact, which would record local paths.
                table.bind_to_run(self.run, f"charts/{name}_table", self.run.step)
                x, y = curve
                final[f"charts/{name}"] = wandb.plot.line(table, x, y, title=name.replace("_", " "))
            self.run.log(final)

    def finish(self, failed: bool) -> None:
        if self.run is not None:
            with _forgiven("finishing"):
                self.run.finish(exit_code=int(failed))


def has_key() -> bool:
    import wandb
    from wandb.sdk.lib.wbauth import read_netrc_auth

    return bool(os.environ.get("WANDB_API_KEY") or read_netrc_auth(host=wandb.setup().settings.base_url))


def _goes_online(logger: Logger, public: bool) -> bool:
    allowed = public and os.environ.get("WANDB_MODE", "online") == "online"
    if logger.mode == "offline" or (logger.mode == "auto" and not allowed):
        return False
    with _forgiven("looking for its key"):
        if has_key():
            return True
    if logger.mode == "online":
        print("W&B has no key, so this run stays offline. Run `wandb login` first.", file=sys.stderr)
    return False


def _start(logger: Logger, folder: Path, group: str, settings: Mapping[str, Any], mode: Any) -> Any:
    import wandb

    waits: dict[str, Any] = dict.fromkeys(["init_timeout", "finish_timeout", "login_timeout"], logger.timeout)
    run = wandb.init(
        project=logger.project,
        entity=logger.entity,
        dir=folder,
        mode=mode,
        name=f"{settings['model']}-fold{settings['fold']}-seed{settings['seed']}",
        group=group,
        job_type=settings["model"],
        tags=["synthetic"] if settings["synthetic"] else [],
        config=dict(settings),
        reinit="create_new",
        settings=wandb.Settings(**ONLY_WHAT_IS_LOGGED, **waits),
    )
    for prefix in ("train", "val"):
        run.define_metric(f"{prefix}/*", step_metric="epoch")
    return run


@contextmanager
def _forgiven(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = (str(error) or type(error).__name__).splitlines()[0][:150]
        print(
            f"W&B failed while {action} ({cause}). The run goes on, and its folder has every result.", file=sys.stderr
        )
