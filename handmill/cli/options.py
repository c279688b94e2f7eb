"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from handmill.settings import Section

Config = Annotated[Path | None, Parameter(help="A TOML file of settings. Options override it.")]
Json = Annotated[bool, Parameter(name="--json", negative=(), help="Print one JSON object.")]


def given(settings: Section | None) -> dict[str, Any]:
    """The settings that were typed, without the defaults, which must not override a file's."""
    return settings.given if settings else {}
