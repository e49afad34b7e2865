"""`mlrl explain`"""

from functools import partial

from omegaconf import DictConfig
from pydantic import PositiveInt

from mlrl.analysis.explain import chosen_histories, explain, ranked_codes
from mlrl.commands.using import Use
from mlrl.files import write_table
from mlrl.outputs import check_outputs
from mlrl.report.console import table_text
from mlrl.report.timeline import code_table, write_timelines
from mlrl.scoring.moments import asked_on, parse_at, scorable
from mlrl.sources.settings import Names

RISKIEST_SHOWN = 10


class Arguments(Use):
    patients: Names
    sample: PositiveInt
    at: str


def main(config: DictConfig) -> None:
    arguments = Arguments.of(config)
    out = arguments.out
    check_outputs(out, ["explanations.csv", "codes.csv", "timeline.html"], arguments.inputs)
    model = arguments.load_model()
    at = parse_at(arguments.at)
    inputs, _ = arguments.read(model, partial(scorable, at=at))
    explanations = explain(inputs, chosen_histories(inputs, arguments.patients, arguments.sample, at))
    codes = ranked_codes(explanations)
    write_table(out / "explanations.csv", explanations, private=True)
    write_table(out / "codes.csv", codes, private=True)
    if not arguments.patients:
        riskiest = explanations.groupby("patient_id")["probability"].first().nlargest(RISKIEST_SHOWN).index
        explanations = explanations[explanations["patient_id"].isin(riskiest)]
    synthetic = model.card.synthetic or inputs.records.metadata.synthetic
    write_timelines(
        out / "timeline.html",
        explanations,
        None if arguments.patients else codes,
        f"{model.task.in_words()} {asked_on(at)}".strip(),
        synthetic,
    )
    print(f"\n{table_text(code_table(codes.head(10)))}")
    print(f"Wrote explanations.csv, codes.csv and timeline.html in {out}. They hold patient data.")
