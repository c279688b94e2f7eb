"""The command's entry. It loads nothing before it can take an early Ctrl-C quietly."""

import signal
import sys


def main() -> None:
    interrupts = []

    def interrupt(number: int, _: object) -> None:
        interrupts.append(number)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        from handmill.cli import run

        run()
    except (KeyboardInterrupt, Exception):  # a library that is interrupted as it loads raises another error
        if not interrupts:
            raise
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
