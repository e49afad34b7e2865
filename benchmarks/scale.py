"""Time and peak memory of whole commands on large inputs and odd shapes, all made up of random codes."""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from processes import MLRL, Timed, timed

WRITE = [sys.executable, Path(__file__).with_name("shapes.py")]  # another process, whose memory is not inherited
ONE_EPOCH = ["trainer=cpu", "trainer.max_epochs=1", "logger=csv"]
VISITS = {"usual": 6_000, "many_codes": 6_000, "one_long_history": 6_000, "crowded_visits": 1_500}
Table = dict[str, dict[str, str]]  # by row, then by column


def table(folder: Path, shape: str, visits: int) -> list[str]:
    path = folder / f"{shape}-{visits}.csv"
    timed(*WRITE, shape, visits, path)
    return ["data=table", f"data.path={path}", "data.code_level=full", "data.max_vocabulary=50000"]


def cell(result: Timed) -> str:
    return f"{result.seconds:.1f} s, {result.gigabytes:.1f} GB"


def every_command(data: list[str], task: str, folder: Path) -> Iterator[tuple[str, str]]:
    run, cohort = folder / "run", [*data, "data.end=2200-01-01"]
    commands = {
        "cohort": [*cohort, task, f"out={folder}/cohort"],
        "train": [*cohort, task, *ONE_EPOCH, f"hydra.run.dir={run}"],
        "report": [f"runs={run}"],
        "predict": [f"run={run}", *data, "at=every_visit", f"out={folder}/risks.csv"],
        "embed": [f"run={run}", *data, f"out={folder}/vectors"],
        "explain": [f"run={run}", *data, f"out={folder}/reasons"],
        "evaluate": [f"run={run}", *cohort, "patients_are_new=true", f"out={folder}/external"],
        "probe": [f"runs={run}"],
    }
    for command, overrides in commands.items():
        yield command, cell(timed(*MLRL, command, *overrides))


def reading(folder: Path) -> Table:
    codes = timed(*MLRL, "cohort", *table(folder, "usual", 500_000), f"out={folder}/cohort")
    timed(*WRITE, "labs", 50_000_000, folder)
    labs = timed(*MLRL, "cohort", "data=mimic3", f"data.path={folder}", "data.features=labs", "task=readmission")
    return {"cohort": {"6 million codes": cell(codes), "50 million lab rows": cell(labs)}}


def growth(folder: Path) -> Table:
    rows: Table = defaultdict(dict)
    for patients in (60_000, 600_000):
        data, out = table(folder, "claims", int(1.72 * patients)), folder / str(patients)
        for command, figures in every_command(data, "task=next_visit_mortality", out):
            rows[command][f"{patients:,} patients"] = figures
        rows["the epoch alone"][f"{patients:,} patients"] = f"{_result(out / 'run')['training_seconds']} s"
    return rows


def commands(folder: Path) -> Table:
    rows: Table = defaultdict(dict)
    for shape, visits in VISITS.items():
        for command, figures in every_command(table(folder, shape, visits), "task=mortality", folder / shape):
            rows[command][shape] = figures
    return rows


def models(folder: Path) -> Table:
    rows: Table = defaultdict(dict)
    for shape, visits in VISITS.items():
        data, runs = [*table(folder, shape, visits), "data.end=2200-01-01"], folder / shape
        sweep = timed(*MLRL, "train", "-m", "model=glob(*)", *data, *ONE_EPOCH, f"hydra.sweep.dir={runs}")
        for result in (_result(path.parent) for path in sorted(runs.glob("*/result.json"))):
            rows[result["model"]][shape] = f"{result['training_seconds']:.1f} s"
        rows["the whole sweep"][shape] = cell(sweep)
    return rows


def limits(folder: Path) -> Table:
    """Batches so large that they are trained in parts."""
    inputs = {
        "2,000 visits, all read": [*table(folder, "one_long_history", 6_000), "data.max_visits=2000"],
        "histories of 50 visits of 50 codes": [*table(folder, "long_histories", 40_000), "task=mortality_paper"],
    }
    runs = {
        name: timed(*MLRL, "train", *data, "data.end=2200-01-01", *ONE_EPOCH, f"hydra.run.dir={folder}/{number}")
        for number, (name, data) in enumerate(inputs.items())
    }
    return {"train": {name: cell(result) for name, result in runs.items()}}


def _result(run: Path) -> Mapping[str, str]:
    return json.loads((run / "result.json").read_text())


def show(name: str, rows: Table) -> None:
    columns = list(next(iter(rows.values())))
    lines = [[name, *columns], ["---"] * (1 + len(columns)), *([row, *cells.values()] for row, cells in rows.items())]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (reading, growth, commands, models, limits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            show(name, parts[name](Path(scratch)))
