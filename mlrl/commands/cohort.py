"""`mlrl cohort`"""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from mlrl.cohort.describe import describe, write_samples
from mlrl.commands.common import load_cohort, plain
from mlrl.config import TRAINING_KEYS, input_paths
from mlrl.errors import MlrlError, Settings
from mlrl.files import write_json
from mlrl.outputs import check_outputs, holds_run
from mlrl.report.console import cohort_text
from mlrl.sources.settings import Names, UserPath


class Arguments(Settings):
    data: dict[str, Any]
    task: dict[str, Any]
    out: UserPath | None
    plugins: Names


def main(config: DictConfig) -> None:
    values = plain(config)
    out: Path | None = Arguments.parse({key: value for key, value in values.items() if key not in TRAINING_KEYS}).out
    if out:
        check_outputs(out, ["cohort.json", "samples.parquet"], input_paths(values))
        if holds_run(out):
            raise MlrlError(f"{out} holds a finished run, or the start of one. Choose another folder for out.")
    cohort = load_cohort(values)
    description = describe(cohort)
    print(cohort_text(description, table1=True))
    if out:
        write_samples(cohort, out / "samples.parquet")
        write_json(out / "cohort.json", description)
        print(f"\nWrote cohort.json and samples.parquet in {out}")
