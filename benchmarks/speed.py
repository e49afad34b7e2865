"""mlrl beside its yardsticks, each in a fresh process and taking turns. Prints medians and their ratios."""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from processes import MEASURE, MLRL, timed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--yardsticks", type=Path, required=True, help="the folder of plain_mlrl.py and pyhealth_peer.py")
parser.add_argument("--data", type=Path, required=True, help="the folder of paper_shape and synpuf_mimic3")
parser.add_argument(
    "--pyhealth", type=Path, help="the Python of an environment with PyHealth; without it, its rows are skipped"
)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--pyhealth-rounds", type=int, default=3)
arguments = parser.parse_args()

COHORTS = {
    name: ["data=mimic3", f"data.path={arguments.data / name}", f"task={task}"]
    for name, task in (("paper_shape", "mortality_paper"), ("synpuf_mimic3", "next_visit_mortality"))
}
pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)

with tempfile.TemporaryDirectory() as scratch:
    for name, cohort in COHORTS.items():
        timed(*MLRL, "cohort", *cohort, f"out={scratch}")
        for _ in range(arguments.rounds):
            plain = timed(sys.executable, arguments.yardsticks / "plain_mlrl.py", f"{scratch}/samples.parquet").figures
            ours = timed(*MEASURE, *cohort, "model=mlrl", "trainer=cpu", "trainer.max_epochs=2").figures
            pairs[f"MLRL training, {name} (samples/s)"].append((plain["samples_per_s"], ours["samples_per_s"]))
            if name == "paper_shape":
                pairs["MLRL scoring against plain training (samples/s)"].append(
                    (plain["samples_per_s"], ours["scored_per_s"])
                )

    cohort = [*COHORTS["synpuf_mimic3"], "trainer=cpu"]
    for turn in range(arguments.pyhealth_rounds if arguments.pyhealth else 0):
        peer = timed(
            arguments.pyhealth,
            arguments.yardsticks / "pyhealth_peer.py",
            arguments.data / "synpuf_mimic3",
            "--epochs",
            1,
        )
        for model in ("retain", "bilstm"):
            ours = timed(*MEASURE, *cohort, f"model={model}").figures
            pairs[f"a {model} epoch against PyHealth (s)"].append((peer.figures[model]["epoch_s"], ours["epoch_s"]))
        pairs["gzip files to samples against PyHealth (s)"].append((peer.figures["prepare_s"], ours["prepare_s"]))
        ten_epochs = ["model=retain", "trainer.max_epochs=10", "optimizer.patience=10", "logger.mode=offline"]
        whole = timed(*MLRL, "train", *cohort, *ten_epochs, f"hydra.run.dir={scratch}/{turn}")
        # PyHealth's figure is added up from its parts, so it leaves out its imports, validation and test.
        theirs = peer.figures["prepare_s"] + 10 * peer.figures["retain"]["epoch_s"]
        pairs["files to a RETAIN tested after ten epochs (s)"].append((theirs, whole.seconds))
        pairs["peak memory of that (GB)"].append((peer.gigabytes, whole.gigabytes))

print("| work | yardstick | mlrl | ratio |\n|---|---|---|---|")
for work, values in pairs.items():
    theirs, ours = map(statistics.median, zip(*values, strict=True))
    print(f"| {work} | {theirs:,.5g} | {ours:,.5g} | {ours / theirs if 'samples/s' in work else theirs / ours:.1f}x |")
