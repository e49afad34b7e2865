"""`mlrl embed`"""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from omegaconf import DictConfig

from mlrl.analysis.vectors import code_vectors, embedded, flatten_to_plane, history_vectors
from mlrl.commands.using import Use
from mlrl.files import replacing
from mlrl.outputs import check_outputs
from mlrl.report import figures

MAPPED_CODES, LABELLED_CODES, FEWEST_CODES = 1500, 40, 5


def main(config: DictConfig) -> None:
    arguments = Use.of(config)
    out = arguments.out
    check_outputs(out, ["patients.parquet", "visits.parquet", "codes.parquet", "code_map.png"], arguments.inputs)
    model = arguments.load_model()
    codes, writers = code_vectors(model), {}
    if arguments.data is not None or codes is None:
        with ExitStack() as files:
            for tables in history_vectors(arguments.read(model, embedded)[0]):
                for name, table in tables.items():
                    if name not in writers:
                        draft = files.enter_context(replacing(out / f"{name}.parquet", private=True))
                        writers[name] = files.enter_context(pq.ParquetWriter(draft, table.schema, use_dictionary=False))
                    writers[name].write_table(table)
        if "visits" not in writers:
            (out / "visits.parquet").unlink(missing_ok=True)  # another model's, which would pass for this one's
            print("This model has no visit vectors.")
    written = [f"{name}.parquet" for name in writers]
    if codes is None:
        print("This model has no code vectors.")
    else:
        with replacing(out / "codes.parquet", private=False) as draft:
            pq.write_table(codes, draft)
        written += ["codes.parquet", *_draw_map(codes, out / "code_map.png")]
    print(f"Wrote {', '.join(written)} in {out}")


def _draw_map(codes: pa.Table, path: Path) -> list[str]:
    table = codes.to_pandas()
    diagnoses = table.dropna(subset="chapter")
    shown = (diagnoses if len(diagnoses) >= FEWEST_CODES else table).head(MAPPED_CODES)
    if len(shown) < FEWEST_CODES:
        return []
    labels = [code.partition(":")[2][:20] for code in shown["code"].head(LABELLED_CODES)]
    with figures.styled():
        figure = figures.code_map(
            flatten_to_plane(np.stack(shown["vector"])), list(shown["chapter"].fillna("No ICD chapter")), labels
        )
        figures.save(figure, path, private=False)
    return [path.name]
