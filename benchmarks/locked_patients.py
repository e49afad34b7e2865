"""Lock away the Diabetes-130 patients whose number ends in 0, 1 or 2.

Writes locked.csv, a split file that tests on them, and development.csv, the data without them.
"""

import argparse
import zipfile
from pathlib import Path

import pandas as pd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("archive", type=Path, help="the data set's zip")
parser.add_argument("out", type=Path)
arguments = parser.parse_args()

with zipfile.ZipFile(arguments.archive) as archive:
    (member,) = (name for name in archive.namelist() if name.endswith("diabetic_data.csv"))
    visits = pd.read_csv(archive.open(member), dtype=str, keep_default_na=False)
locked = visits["patient_nbr"].str.endswith(("0", "1", "2"))
arguments.out.mkdir(parents=True, exist_ok=True)
visits[~locked].to_csv(arguments.out / "development.csv", index=False)
splits = pd.DataFrame({"patient_id": visits["patient_nbr"], "split": locked.map({True: "test", False: "train"})})
splits.drop_duplicates().to_csv(arguments.out / "locked.csv", index=False)
