"""Does removing the three codes that an explanation ranks highest move the score more than removing three at random?"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from mlrl.analysis.explain import explain
from mlrl.arrays import offsets_of, ranges
from mlrl.commands.common import source_keys
from mlrl.sources import read_records
from mlrl.sources.column import Column
from mlrl.training.folder import saved_config
from mlrl.training.inputs import Inputs, settings_for
from mlrl.training.saved import SavedModel

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path, help="a run folder; its test patients with three or more visits are explained")
run = parser.parse_args().run
model = SavedModel.load(run)
inputs = Inputs.prepare(model, read_records(settings_for(model.card, source_keys(saved_config(run)["data"]))))
tested = pd.read_parquet(run / "splits.parquet").query("split == 'test'")["patient_id"]
histories, timelines = inputs.histories("latest_visit"), inputs.timelines
in_test = Column.of(inputs.records.patients.id).among(list(tested))[timelines.patient[histories.last]]
histories = histories.take(np.flatnonzero(in_test & (histories.lengths >= 3)))

visits = histories.visits()
codes = explain(model, inputs, histories).dropna(subset="code")
codes["position"] = ranges(timelines.offsets[visits], np.diff(timelines.offsets)[visits])
before = model.probabilities(histories)
rankings = {
    "highest effect": codes.sort_values("effect", ascending=False),
    "random": codes.sample(frac=1, random_state=0),
}
for name, ranked in rankings.items():
    kept = np.ones(len(timelines.tokens), bool)
    kept[ranked.groupby("patient_id").head(3)["position"]] = False
    without = replace(timelines, tokens=timelines.tokens[kept], offsets=offsets_of(kept)[timelines.offsets])
    change = np.abs(before - model.probabilities(replace(histories, timelines=without)))
    print(f"{name}: the risk moves by {100 * change.mean():.2f} points on average, over {len(histories):,} patients")
