"""Keeping folders and hosts out of runs, tables, reports and exports, which people post in public."""

from __future__ import annotations

import re
import shlex
import socket
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

from autotune.core.measurements import Cell, Machine, Measurements

_FLAGS_WITH_A_PATH = ("--plugin", "--magma", "--workload", "--replay")
_KEYS_WITH_A_PATH = ("magma", "workload")  # in a plan
# A folder's name may hold spaces, but does not end in one.
_FOLDERS = re.compile(r"""(?<![^\s'"`(\[=,:])(?!//\w)~?/+(?:[^/\s'"](?:[^/\n'":,;]{0,200}[^/\s'":,;])?/+)+""")
_IP_ADDRESS = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}:\d+")  # without a port it may be a version


def public_path(path: str) -> str:
    """Only the file's name, unless the path stays within the current folder."""
    own = PurePosixPath(path)
    return own.name if path.startswith(("/", "~")) or ".." in own.parts else path


def _public_command(command: str) -> str:
    try:
        words = shlex.split(command)
    except ValueError:  # for imported timings it is a file's name
        return command
    public = words[:1]
    for flag, word in pairwise(words):
        is_address = flag == "--ray" and word != "auto"
        public.append("ADDRESS" if is_address else public_path(word) if flag in _FLAGS_WITH_A_PATH else word)
    return command if public == words else shlex.join(public)


def _without_folders(text: str) -> str:
    return _FOLDERS.sub("", text)


def _public_error(text: str) -> str:
    """An error from a library or a plug-in may name anything."""
    if not text:
        return text
    this_host = rf"(?<![\w-]){re.escape(socket.gethostname())}(?![\w-])(?:\.[\w-]+)*"
    return re.sub(this_host, "HOST", _IP_ADDRESS.sub("HOST", _without_folders(text)))


def public_cell(cell: Cell) -> Cell:
    return replace(cell, note=_public_error(cell.note)) if cell.note else cell


def public_machine(machine: Machine) -> Machine:
    reasons = machine.unavailable.items()
    return replace(
        machine,
        command=_public_command(machine.command),
        fingerprint={key: _without_folders(value) for key, value in machine.fingerprint.items()},
        unavailable={route: replace(why, detail=_public_error(why.detail)) for route, why in reasons},
        notes=tuple(map(_without_folders, machine.notes)),
        faults=tuple(map(public_cell, machine.faults)),
    )


def public_plan(plan: Mapping[str, Any]) -> dict[str, Any]:
    paths = (key for key in _KEYS_WITH_A_PATH if isinstance(plan.get(key), str))
    return {**plan, **{key: public_path(plan[key]) for key in paths}}


def public_run(run: Measurements) -> Measurements:
    return replace(
        run,
        machines=tuple(map(public_machine, run.machines)),
        cells=tuple(map(public_cell, run.cells)),
        plan=run.plan and public_plan(run.plan),
    )
