"""`mlrl explain`"""

from functools import partial

from omegaconf import DictConfig
from pydantic import PositiveInt

from mlrl.analysis.explain import chosen_anchors, explain, points_of, ranked_codes, visits_read, with_words
from mlrl.analysis.reasons import ranked_predictors, reasons
from mlrl.commands.using import Use
from mlrl.files import write_table
from mlrl.outputs import check_outputs
from mlrl.report.console import table_text
from mlrl.report.timeline import Explained, predictor_table, write_timelines
from mlrl.scoring.moments import asked_on, parse_at, scorable
from mlrl.sources.settings import Names
from mlrl.wording import listed

OUTPUTS = ("timeline.html", "reasons.csv", "explanations.csv", "codes.csv")
RISKIEST_SHOWN = PREDICTORS_PRINTED = 10


class Arguments(Use):
    patients: Names
    sample: PositiveInt
    at: str


def main(config: DictConfig) -> None:
    arguments = Arguments.of(config)
    out = arguments.out
    check_outputs(out, OUTPUTS, arguments.inputs)
    model, at = arguments.load_model(), parse_at(arguments.at)
    inputs, _ = arguments.read(model, partial(scorable, at=at))
    anchors = chosen_anchors(inputs, arguments.patients, arguments.sample, at)
    histories = inputs.histories(anchors)
    explanations, found = explain(inputs, histories), reasons(inputs, histories)
    write_table(out / "reasons.csv", found, private=True)
    write_table(out / "explanations.csv", explanations, private=True)
    write_table(out / "codes.csv", ranked_codes(explanations), private=True)

    ranked, development = ranked_predictors(found, len(anchors)), model.card.development
    if not arguments.patients:
        riskiest = explanations.groupby("patient_id")["probability"].first().nlargest(RISKIEST_SHOWN).index
        explanations = explanations[explanations["patient_id"].isin(riskiest)]
    horizons = model.vocabulary.target.horizons
    which = f"This page explains the risk at {horizons[-1]} days. " if horizons else ""
    explained = Explained(
        question=f"{model.task.in_words()} {which}{asked_on(at)}".strip(),
        synthetic=model.card.synthetic or inputs.records.metadata.synthetic,
        threshold=model.card.threshold,
        rate=development["size"]["positives"] / development["size"]["samples"]
        if development and not horizons
        else None,
        reasons=found,
        mentions=with_words(inputs, explanations),
        visits=visits_read(inputs, anchors),
        points=points_of(inputs, anchors),
        ranked=None if arguments.patients else ranked,
    )
    write_timelines(out / "timeline.html", explained)
    print("\nImportance is the mean size of a predictor's effect on the risk, up or down, in percentage points.")
    print(table_text(predictor_table(ranked.head(PREDICTORS_PRINTED))))
    print(f"Wrote {listed(OUTPUTS)} in {out}. They hold patient data.")
