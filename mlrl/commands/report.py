"""`mlrl report`"""

from pathlib import Path

from omegaconf import DictConfig

from mlrl.commands.common import plain
from mlrl.errors import Settings
from mlrl.report.console import comparison_text
from mlrl.report.page import write_report
from mlrl.sources.settings import Names, UserPath


class Arguments(Settings):
    runs: UserPath
    reference: str | None
    plugins: Names


def main(config: DictConfig) -> None:
    arguments = Arguments.parse(plain(config))
    report(arguments.runs, arguments.reference)


def report(folder: Path, reference: str | None) -> None:
    written = write_report(folder, reference)
    print("\n".join(map(comparison_text, written.comparisons)))
    print(f"Report: {written.path}")
