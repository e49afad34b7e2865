"""The one error that users see, and the checks that raise it for settings and optional packages."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Self

import pydantic


class MlrlError(Exception):
    """A fault that the user can mend. Its text names the cause and the remedy, and is shown without a traceback."""


class EncodingError(MlrlError):
    """A file is not text in the encoding that it was read with."""


class Settings(pydantic.BaseModel):
    """A typed group of config keys. The defaults that users get are in conf/."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], group: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            problems: dict[str, str] = {}
            for problem in error.errors():
                key = ".".join(filter(None, [group, *map(str, problem["loc"][:1])]))
                message = "there is no such setting" if problem["type"] == "extra_forbidden" else problem["msg"]
                subject = f"{key} is not set" if problem["type"] == "missing" else f"{key}={problem['input']!r}"
                problems.setdefault(key, f"{subject}: {message.removeprefix('Value error, ')}.")
            raise MlrlError("\n".join(problems.values())) from None


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise MlrlError(f'This needs the {extra} extra. In the mlrl checkout, run: pip install ".[{extra}]"') from None
