"""`mlrl predict`"""

from omegaconf import DictConfig

from mlrl.analysis.vectors import risks
from mlrl.commands.using import Use
from mlrl.errors import MlrlError
from mlrl.files import TABLE_ENDINGS, write_table
from mlrl.training.inputs import At


class Arguments(Use):
    at: At


def main(config: DictConfig) -> None:
    arguments = Arguments.of(config)
    if arguments.out.suffix.lower() not in TABLE_ENDINGS:
        raise MlrlError(f"out={arguments.out} must end in {' or '.join(TABLE_ENDINGS)}.")
    model = arguments.load_model()
    table = risks(model, arguments.read(model), arguments.at)
    write_table(arguments.out, table, private=True)
    print(f"Wrote {len(table):,} probabilities to {arguments.out}")
