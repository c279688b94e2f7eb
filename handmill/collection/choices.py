"""The settings that a run was given, over those that the dataset remembers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from handmill.errors import UsageError
from handmill.local_paths import concealed, revealed, without_keys
from handmill.settings import REMEMBERED, Detecting, Settings, overridden
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.layout import INFO

# Settings as JSON, with each path concealed.
Stored = Mapping[str, Any]


class Choices:
    """`chosen` are the remembered settings that the run sets, or returns to their defaults."""

    def __init__(self, given: Settings) -> None:
        self.given, self._defaults = given, Settings().model_dump(include=set(REMEMBERED))
        reset = REMEMBERED if "all" in given.reset.split(",") else given.reset.split(",")
        self.chosen = {name: self._defaults[name] for name in reset if name in REMEMBERED} | {
            name: concealed(value) if isinstance(value, Path) else value
            for name, value in given.given.items()
            if name in REMEMBERED
        }

    def over(self, stored: Stored) -> dict[str, Any]:
        """Every remembered setting. Another detector does not inherit the files of the one before."""
        known = {name: stored.get(name, default) for name, default in self._defaults.items()}
        if self.chosen.get("detector", known["detector"]) != known["detector"]:
            known |= dict.fromkeys(Detecting.path_names())
        return overridden(known, self.chosen)

    def settings(self, stored: Stored, *, with_paths: bool = True) -> Settings:
        values = self.over(stored)
        for name in Detecting.path_names():
            values[name] = _path(name, values[name]) if with_paths and values[name] else None
        return Settings.load(**values | self.given.given)


def stored_at(out: str) -> Stored:
    """What the dataset remembers, if there is one."""
    return Dataset.open(out).info.settings if Folder.at(out).exists(INFO) else {}


def _path(name: str, text: str) -> Path:
    if path := revealed(text):
        return path
    option = f"--{name.replace('_', '-')} {without_keys({name: text})[name]}"
    raise UsageError(f"the dataset's {option} is not here: give it again, or --reset {name}")
