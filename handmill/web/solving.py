"""A solve in the background, which a page watches and may stop."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass

from handmill.annotation.progress import Progress
from handmill.errors import UsageError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Solving:
    """A solve that is at `stage`, or has ended with `headline` or `error`."""

    stage: str | None = None
    share: float = 0
    headline: str | None = None
    error: str | None = None


class _StoppedError(Exception):
    pass


class Solver:
    """`work` reports its progress, which is where it is stopped, and returns a headline."""

    def __init__(self, work: Callable[[Progress], str]) -> None:
        self.state, self._work, self._is_stopping = Solving(), work, False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self.require_idle()
        self.state, self._is_stopping = Solving("Starting"), False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Returns when it has stopped."""
        self._is_stopping = True
        if self._thread:
            self._thread.join()

    def require_idle(self) -> None:
        if self.state.stage:
            raise UsageError("a solve is running: wait for it, or stop it")

    def _run(self) -> None:
        ending = Solving(error="The solve was stopped. Your marks are safe.")
        try:
            ending = Solving(headline=self._work(self._report))
        except _StoppedError:
            pass
        except Exception as error:
            log.error("Solving failed: %s", error, exc_info=not isinstance(error, UsageError | OSError))
            ending = Solving(error=f"Solving failed: {error}")
        finally:
            self.state = ending

    def _report(self, stage: str, share: float) -> None:
        if self._is_stopping:
            raise _StoppedError
        self.state = Solving(stage, share)
