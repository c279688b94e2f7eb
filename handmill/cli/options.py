"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from handmill.settings import Section


def _load_model(_: type, path: Path | None) -> None:
    """Loading it once is what lets a dataset or project find it by its hash."""
    if path:
        from handmill.hand.model import load_model

        load_model(path)


Model = Annotated[Path | None, Parameter(validator=_load_model, help="Where your MANO is, if it has moved.")]
Config = Annotated[Path | None, Parameter(help="A TOML file of settings. Options override it.")]
Json = Annotated[bool, Parameter(name="--json", negative=(), help="Print one JSON object.")]


def given(settings: Section | None) -> dict[str, Any]:
    """The settings that were typed, without the defaults, which must not override a file's."""
    return settings.given if settings else {}
