"""Users' own names for their codes."""

from dataclasses import dataclass, field

import numpy as np

from mlrl.sources.column import BLANK, Column

LEAST_AGREEMENT, FEWEST_ROWS_PER_CODE = 0.8, 2


@dataclass
class CodeNames:
    """Names go into the saved model, so a column that is merely called `name` must prove not to be the patient's."""

    is_stated: bool
    by_code: dict[str, str] = field(default_factory=dict)
    rows: int = 0
    agreeing: int = 0  # the rows that have their code's name

    def add(self, code: Column, name: Column) -> None:
        rows = np.flatnonzero(code.filled & name.filled)
        chosen = np.full(len(code.values), BLANK, np.int32)
        chosen[code.rows[rows]] = name.rows[rows]
        self.rows += len(rows)
        self.agreeing += int((chosen[code.rows[rows]] == name.rows[rows]).sum())
        named = np.flatnonzero(chosen != BLANK)
        self.by_code |= zip(
            code.values.take(named).to_pylist(), name.values.take(chosen[named]).to_pylist(), strict=True
        )

    def found(self) -> dict[str, str]:
        follows_codes = self.agreeing >= max(LEAST_AGREEMENT * self.rows, FEWEST_ROWS_PER_CODE * len(self.by_code))
        return self.by_code if self.is_stated or follows_codes else {}
