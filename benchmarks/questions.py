"""Time `mlrl cohort` on the real questions, beside pandas merely reading the same files."""

import argparse
import sys
from pathlib import Path

from processes import MLRL, timed
from studies import WITH_A_LAYOUT

QUESTIONS = [
    *((study.folder, study.question.split()) for study in WITH_A_LAYOUT),
    ("meps", ["task=diagnosis", "task.codes=[icd9:250,icd10:E11]", "task.lookback_days=180", "task.min_age=0"]),
]
READ = """
import sys, pandas, pathlib, yaml
folder = pathlib.Path(sys.argv[1])
layout = yaml.safe_load((folder / "layout.yaml").read_text())
for name in {entry["file"] for entry in [layout.get("patients"), layout["visits"], *layout["events"]] if entry}:
    (pandas.read_parquet if name.endswith(".parquet") else pandas.read_csv)(folder / name)
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="the folder that holds meps, nhds, nhanes and physionet2012")
data = parser.parse_args().data
print("| data | overrides | `mlrl cohort` | over reading alone |\n|---|---|---|---|")
for name, overrides in QUESTIONS:
    ours = timed(*MLRL, "cohort", "data=tables", f"data.path={data / name}", *overrides)
    ratio = ours.seconds / timed(sys.executable, "-c", READ, data / name).seconds
    print(f"| `{name}` | `{' '.join(overrides)}` | {ours.seconds:.1f} s, {ours.gigabytes:.1f} GB | {ratio:.1f}x |")
