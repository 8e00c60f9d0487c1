import re
import subprocess
import sys
from pathlib import Path

from tests import schema


def autotune(*words, expect=0, cwd=None):
    done = subprocess.run(
        [sys.executable, "-m", "autotune", *map(str, words)],
        capture_output=True,
        text=True,
        cwd=cwd,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stderr
    for written in re.findall(r'([^\s"]*/(?:thresholds|dispatch)\.json)(?:$|")', done.stdout, re.MULTILINE):
        schema.check(Path(cwd or "", written).read_text())
    return done
