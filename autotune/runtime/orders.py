"""What `autotune run` or `autotune trace` asks of each process of a program."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Self

_VARIABLE = "AUTOTUNE_RUN"  # only the environment reaches every child
DISABLE = "AUTOTUNE_DISABLE"


@dataclass(frozen=True)
class Orders:
    tables: Sequence[str] = ()
    force: bool = False
    said: Sequence[str] = ()  # warnings that the command has given for all
    tracing: bool = False  # count the ops that no table has, too
    tally: str | None = None
    plugins: Sequence[str] = ()
    timing: bool = False  # time every call of `torch.linalg`
    ops: Sequence[str] | None = None
    learn: bool = True
    named_table: str | None = None  # if the command line names one
    any_signs: bool = False
    defers_errors: bool = False

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def inherited(cls) -> Self:
        """The defaults, in a program that neither command has started."""
        given = json.loads(os.environ.get(_VARIABLE, "{}"))  # perhaps by another release of the command
        return cls(**{field.name: given[field.name] for field in fields(cls) if field.name in given})


def is_disabled() -> bool:
    return os.environ.get(DISABLE, "").strip().lower() not in ("", "0", "false", "no", "off")
