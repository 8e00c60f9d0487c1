"""The line of a program from which a call came."""

from __future__ import annotations

import os
import sys
import traceback
from pathlib import Path

import torch

NOT_THE_PROGRAM = tuple(f"{Path(each).parent}{os.sep}" for each in (torch.__file__, Path(__file__).parent))
NO_LINE = "a backward pass"  # on a GPU it runs in a thread that has no frames of the program


def program_line() -> str:
    """The innermost that is neither PyTorch's nor ours."""
    for frame, number in traceback.walk_stack(sys._getframe()):
        if not frame.f_code.co_filename.startswith((*NOT_THE_PROGRAM, "<autotune>")):
            return f"{frame.f_code.co_filename}:{number}"
    return NO_LINE
