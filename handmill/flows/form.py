"""The settings as a form in the Prefect UI: in groups, and blank, so that only choices are sent."""

from collections.abc import Iterable
from copy import copy
from typing import Any, ClassVar, Generic, TypeVar, cast

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    create_model,
    model_serializer,
    model_validator,
)

from handmill.network.settings import Training
from handmill.settings import (
    Curating,
    Detecting,
    Downloading,
    Measuring,
    Rerunning,
    Running,
    Section,
    Settings,
    Splitting,
    Trimming,
)

S = TypeVar("S", bound=Section)
_UNITS = {"px": "(px)", "mm": "(mm)", "s": "(s)", "deg": "(degrees)", "fov": "field of view"}


def _blank(schema: dict[str, Any]) -> None:
    """A field's schema without its default and without None as a further type."""
    schema.pop("default", None)
    types = [each for each in schema.pop("anyOf", [{}]) if each.get("type") != "null"]
    schema |= types[0] if len(types) == 1 else {"anyOf": types}


class _Group(BaseModel):
    """Names that it does not know pass, to be refused with a suggestion when the settings are read."""

    model_config = ConfigDict(
        extra="allow", hide_input_in_errors=True, json_schema_extra=lambda s: s.pop("additionalProperties")
    )

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, values: Any) -> Any:
        """Enter leaves a line break in a text field, and a field that was cleared holds an empty text."""
        if not isinstance(values, dict):
            return values
        return {
            name: (value.strip() or None) if isinstance(value, str) else value
            for name, value in values.items()
        }

    @model_serializer(mode="wrap")
    def _without_blanks(self, dump: SerializerFunctionWrapHandler) -> Any:
        return {name: value for name, value in dump(self).items() if value is not None}

    def chosen(self) -> dict[str, Any]:
        own = {name: value for name, value in self if value is not None and not isinstance(value, _Group)}
        return own | {
            n: v for _, group in self if isinstance(group, _Group) for n, v in group.chosen().items()
        }


class Form(_Group, Generic[S]):
    """A caller may also name a setting without its group."""

    kind: ClassVar[Any]

    def settings(self) -> S:
        return cast(S, self.kind.load(**self.chosen()))


def _fields(kind: type[Section], names: Iterable[str]) -> dict[str, Any]:
    fields = {}
    for name in names:
        field = copy(kind.model_fields[name])
        default = "" if field.default in (None, "", False) else f" Default: {field.default}."
        title = " ".join(_UNITS.get(word, word) for word in name.split("_")).capitalize()
        blank = Field(
            None, title=title, description=f"{field.description}{default}", json_schema_extra=_blank
        )
        fields[name] = (field.rebuild_annotation() | None, blank)
    return fields


def _group(title: str, *names: str) -> tuple[Any, Any]:
    model = create_model(title, __base__=_Group, **_fields(Settings, names))
    return model | None, Field(None, title=title, json_schema_extra=_blank)


_CollectFields: Any = create_model(
    "CollectFields",
    detection=_group("Detection", *Detecting.model_fields, *Trimming.model_fields),
    fit=_group("Fit", *Measuring.model_fields, "solver", "model", "stages"),
    filters=_group("Filters", *Curating.model_fields),
    splits=_group("Splits", *Splitting.model_fields),
    downloads=_group("Downloads", *Downloading.model_fields),
    rerun=_group("Rerun", *Rerunning.model_fields),
    run=_group("Run", *Running.model_fields),
)
_TrainFields: Any = create_model("TrainFields", **_fields(Training, Training.model_fields))


class CollectForm(_CollectFields, Form[Settings]):
    """A setting that you leave blank keeps the value that the dataset has, or else has its default."""

    kind: ClassVar = Settings


class TrainForm(_TrainFields, Form[Training]):
    """A setting that you leave blank is the preset's."""

    kind: ClassVar = Training
