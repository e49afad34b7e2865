"""`mlrl explain`"""

from omegaconf import DictConfig
from pydantic import PositiveInt, field_validator

from mlrl.analysis.explain import chosen_histories, explain, ranked_codes
from mlrl.commands.using import Use
from mlrl.files import write_table
from mlrl.report.console import table_text
from mlrl.report.timeline import code_table, write_timelines

RISKIEST_SHOWN = 10


class Arguments(Use):
    patients: list[str] | None
    sample: PositiveInt

    @field_validator("patients", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        return [value] if isinstance(value, str | int) else value


def main(config: DictConfig) -> None:
    arguments = Arguments.of(config)
    out = arguments.out
    model = arguments.load_model("explanations.csv", "codes.csv", "timeline.html")
    inputs = arguments.read(model)
    explanations = explain(model, inputs, chosen_histories(inputs, arguments.patients, arguments.sample))
    codes = ranked_codes(explanations)
    write_table(out / "explanations.csv", explanations, private=True)
    write_table(out / "codes.csv", codes, private=True)
    if not arguments.patients:
        riskiest = explanations.groupby("patient_id")["probability"].first().nlargest(RISKIEST_SHOWN).index
        explanations = explanations[explanations["patient_id"].isin(riskiest)]
    synthetic = model.card.synthetic or inputs.records.facts.synthetic
    write_timelines(
        out / "timeline.html",
        explanations,
        None if arguments.patients else codes,
        model.card.task.in_words(),
        synthetic,
    )
    print(f"\n{table_text(code_table(codes.head(10)))}")
    print(f"Wrote explanations.csv, codes.csv and timeline.html in {out}. They hold patient data.")
