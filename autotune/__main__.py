"""The command's entry. It imports next to nothing until Ctrl-C is seen to."""

import sys

_STOPPED = 130  # as a shell reports Ctrl-C


def main() -> None:
    interrupted = False

    def interrupt(number: int, frame: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    try:
        if sys.platform not in ("linux", "darwin"):  # on macOS, the commands that need no GPU may work
            from autotune.errors import NEEDS_LINUX

            sys.exit(f"Error: {NEEDS_LINUX}")
        import signal

        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
            signal.signal(signal.SIGINT, interrupt)
        from autotune import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(_STOPPED)
    except Exception:
        if not interrupted:  # a library that is being imported may turn it into an error of its own
            raise
        sys.exit(_STOPPED)


if __name__ == "__main__":
    main()
