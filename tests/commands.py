import subprocess
import sys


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
    return done
