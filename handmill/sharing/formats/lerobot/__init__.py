"""Episodes in LeRobot's dataset format, version 3.0."""

from handmill.sharing.formats.lerobot.dataset import NAMES, write

__all__ = ["NAMES", "write"]
