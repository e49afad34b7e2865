"""`mlrl predict`"""

from functools import partial

from omegaconf import DictConfig

from mlrl.commands.using import Use
from mlrl.errors import MlrlError
from mlrl.files import TABLE_ENDINGS, write_table
from mlrl.outputs import check_risks_output
from mlrl.report.console import notes_text
from mlrl.scoring.moments import asked_on, parse_at, scorable
from mlrl.scoring.risks import risks


class Arguments(Use):
    at: str


def main(config: DictConfig) -> None:
    arguments = Arguments.of(config)
    if arguments.out.suffix.lower() not in TABLE_ENDINGS:
        raise MlrlError(f"out={arguments.out} must end in {' or '.join(TABLE_ENDINGS)}.")
    check_risks_output(arguments.out, arguments.inputs)
    at = parse_at(arguments.at)
    model = arguments.load_model()
    inputs, _ = arguments.read(model, partial(scorable, at=at))
    table = risks(inputs, at, _print_notes)
    write_table(arguments.out, table, private=True)
    for reason, count in table["reason"].value_counts().items():
        print(f"No risk in {count:,} rows: {reason}")
    written = f"{asked_on(at)}Wrote {table['probability'].count():,} probabilities to {arguments.out}"
    if "flagged" in table:
        least = "their horizon's threshold" if "horizon" in table else f"{model.card.threshold:.3f}"
        written += f", {table['flagged'].sum():,} of them flagged at {least} or more"
    print(f"{written}.")


def _print_notes(notes: list[str]) -> None:
    for line in notes_text(notes):
        print(line)
