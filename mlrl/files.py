"""Writing files so that each appears whole or not at all."""

import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from mlrl.errors import MlrlError

TABLE_ENDINGS = (".csv", ".parquet")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise MlrlError(f"Cannot write {path}: {cause}. Free some space or choose a folder you can write to.") from None


@contextmanager
def replacing(path: Path, *, private: bool) -> Iterator[Path]:
    """Yield a draft that takes the place of `path` once written. A private file is its owner's from the first byte."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.touch(0o600 if private else 0o666)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """An input may be a folder, and then no existing file below it may be replaced."""
    sources = [path.resolve() for path in inputs if path]
    for output in outputs:
        if output.exists() and any(output.resolve().is_relative_to(source) for source in sources):
            raise MlrlError(f"Writing {output} would overwrite an input. Choose another place for the output.")


def write_text(path: Path, text: str, *, private: bool = False) -> None:
    with replacing(path, private=private) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any, *, private: bool = False) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n", private=private)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise MlrlError(f"{path} is missing or damaged ({error}). Restore it from a copy, or train again.") from None


def write_table(path: Path, table: pd.DataFrame, *, private: bool) -> None:
    """Write CSV or Parquet, by the file's ending."""
    with replacing(path, private=private) as draft:
        if path.suffix.lower() == ".csv":
            table.apply(_without_formulas).to_csv(draft, index=False)
        else:
            table.to_parquet(draft, index=False)


def _without_formulas(column: pd.Series) -> pd.Series:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe marks it as text."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    text = column.astype("string")
    formula = text.str.match(r"[=+\-@\t\r]") & ~text.str.fullmatch(r"-\d+")
    return text.mask(formula.fillna(False), "'" + text)
