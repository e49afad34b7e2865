"""`mlrl dashboard`"""

import os
from typing import Any

from omegaconf import DictConfig
lazy import wandb
lazy import wandb_workspaces.reports.v2 as panels
lazy import wandb_workspaces.workspaces as workspaces

from mlrl.commands.common import plain
from mlrl.errors import MlrlError, Settings, import_extra
from mlrl.evaluation.curves import AXES
from mlrl.report.comparison import OF_EVERY_RISK
from mlrl.sources.settings import Names
from mlrl.training.tracking import has_key


class Arguments(Settings):
    project: str
    entity: str | None
    name: str
    plugins: Names


def main(config: DictConfig) -> None:
    arguments = Arguments.parse(plain(config))
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import_extra("wandb_workspaces", "dashboard")
    if not has_key():
        raise MlrlError("Saving a workspace needs a W&B account. Run `wandb login` first.")
    try:
        saved = workspace(
            arguments.entity or wandb.Api().default_entity or "", arguments.project, arguments.name
        ).save()
    except Exception as error:  # the client raises many kinds, and each means the same to the user
        raise MlrlError(f"W&B did not save the workspace: {error}\nCheck the connection, project and entity.") from None
    print(f"Saved {saved.url}")


def workspace(entity: str, project: str, name: str) -> Any:
    sections: dict[str, Any] = {
        "Test metrics": [
            panels.BarPlot(title=label, metrics=[f"test/{metric}"], groupby_rangefunc="stddev")
            for metric, label in OF_EVERY_RISK.items()
        ],
        "Training": [
            panels.LinePlot(x="epoch", y=[metric], groupby_rangefunc="stddev")
            for metric in ("val/auroc", "val/auprc", "val/f1", "val/loss", "train/loss")
        ],
        "Test curves": [
            panels.CustomChart(
                query={"summaryTable": {"tableKey": f"charts/{chart}_table"}},
                chart_name="wandb/line/v0",
                chart_fields={"x": x, "y": y},
                chart_strings={"title": chart.replace("_", " ")},
            )
            for chart, (x, y) in AXES.items()
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[workspaces.Section(name=title, panels=content, is_open=True) for title, content in sections.items()],
        runset_settings=workspaces.RunsetSettings(
            # As in the report, only runs that differ in seed and fold alone are averaged.
            groupby=[workspaces.Config("comparison"), workspaces.Config("experiment")]
        ),
    )
