"""Worker side of `processes`: answering over a socket, since libraries print on stdout."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NoReturn

from autotune.errors import AutotuneError, describe


def answer(connection: Connection, requests: object) -> None:
    """A request is the name of one of that object's methods, and its arguments."""
    connection.send(("done", None))
    while True:
        name, arguments = connection.recv()
        try:
            connection.send(("done", getattr(requests, name)(*arguments)))
        except AutotuneError as error:
            connection.send(("refused", error))
        except Exception as error:
            connection.send(("broken", describe(error)))


def main(requests: Callable[[int], object]) -> NoReturn:
    """`requests` is given the descriptor of the heartbeat, where a worker notes what it is about to run."""
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has gone
        answer(Connection(int(sys.argv[1])), requests(int(sys.argv[2])))
    os._exit(0)  # tearing CUDA down takes long and gains nothing
