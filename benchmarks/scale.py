"""Time and peak memory on large inputs and odd shapes, all made up of random codes."""

import argparse
import tempfile
from pathlib import Path

from processes import MEASURE, MLRL, timed

SHAPES = ["usual", "many_codes", "crowded_visits", "one_long_history"]


def table(folder: Path, shape: str, visits: int) -> list[str]:
    """The files are written by another process, whose memory would otherwise be inherited and counted."""
    path = folder / f"{shape}-{visits}.csv"
    timed(MEASURE[0], Path(__file__).with_name("shapes.py"), shape, visits, path)
    return ["data=table", f"data.path={path}", "data.code_level=full", "data.end=2200-01-01"]


def show(work: str, *command: object) -> None:
    result = timed(*command)
    epoch = f" ({result.figures['epoch_s']:.1f} an epoch)" if command[1] == MEASURE[1] else ""
    print(f"| {work} | {result.seconds:.1f}{epoch} | {result.gigabytes:.2f} |", flush=True)


def reading(folder: Path) -> None:
    show(
        "cohort, 500,000 visits and 6 million codes", *MLRL, "cohort", *table(folder, "usual", 500_000), f"out={folder}"
    )
    timed(MEASURE[0], Path(__file__).with_name("shapes.py"), "labs", 50_000_000, folder)
    show(
        "cohort, 50 million gzipped lab rows",
        *MLRL,
        "cohort",
        "data=mimic3",
        f"data.path={folder}",
        "data.features=labs",
    )


def growth(folder: Path) -> None:
    for copies in (1, 10):
        timed(MEASURE[0], Path(__file__).with_name("shapes.py"), "claims", 103_000 * copies, folder / "claims.csv")
        data = ["data=table", f"data.path={folder}/claims.csv", "task=next_visit_mortality", "trainer.max_epochs=1"]
        run = folder / f"run-{copies}"
        show(f"train MLRL for one epoch, {60_000 * copies:,} patients", *MLRL, "train", *data, f"hydra.run.dir={run}")
        show(
            f"predict, {60_000 * copies:,} patients",
            *MLRL,
            "predict",
            f"run={run}",
            *data[:2],
            f"out={folder}/risks.parquet",
        )


def shapes(folder: Path) -> None:
    for shape in SHAPES:
        data, runs = table(folder, shape, 1_500 if shape == "crowded_visits" else 6_000), folder / shape
        show(
            f"{shape}: one epoch of every model",
            *MLRL,
            "train",
            "-m",
            "model=glob(*)",
            *data,
            "trainer.max_epochs=1",
            "logger=csv",
            f"hydra.sweep.dir={runs}",
        )
        run = f"run={next(runs.glob('mlrl-*'))}"
        show(
            f"{shape}: predict at every visit", *MLRL, "predict", run, *data, "at=every_visit", f"out={runs}/risks.csv"
        )
        show(f"{shape}: embed", *MLRL, "embed", run, *data, f"out={runs}/vectors")
        show(f"{shape}: explain one patient", *MLRL, "explain", run, *data, "patients=0", f"out={runs}/reasons")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (reading, growth, shapes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    print("| work | seconds | GB |\n|---|---|---|")
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
