"""What a stage is: a function from table to table, which declares its columns, settings and version."""

import pkgutil
from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import pyarrow as pa
from pydantic import Field

from handmill.errors import UsageError
from handmill.local_paths import concealed
from handmill.settings import Section
from handmill.storage.ledger import Provenance
from handmill.storage.schema import HANDS, OUTCOMES, SAMPLES, extended, to_table

T = TypeVar("T")
# A field that the stage needs and that is no setting: it stays out of the key and the dataset.
Resource = Annotated[T, Field(exclude=True)]


class Declaration(Section):
    """The fields are the settings. Raise `version` when the same settings come to give other values."""

    version: ClassVar[int] = 1
    columns: ClassVar[dict[str, pa.DataType]]

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def provenance(self) -> Provenance:
        paths = {name: value for name, value in self.model_dump().items() if isinstance(value, Path)}
        settings = self.model_dump(mode="json") | {name: concealed(path) for name, path in paths.items()}
        columns = {name: str(kind) for name, kind in self.columns.items()}
        return Provenance(name=self.name, version=self.version, settings=settings, columns=columns)


class Stage(Declaration):
    @abstractmethod
    def __call__(self, hands: pa.Table) -> pa.Table:
        """The same rows with the stage's `columns`. A call gets whole tracks, about 4,000 hands."""

    def with_columns(self, hands: pa.Table, /, **columns: Any) -> pa.Table:
        """The table with these arrays or lists, which have one row for each hand."""
        return to_table(extended(hands.schema, self.columns), columns, base=hands)


def load_stages(names: str) -> list[Stage]:
    """Users' stages, from `package.module:Class` with commas between."""
    stages, taken = [], {*HANDS.names, *OUTCOMES.names, *SAMPLES.names, "fingerprint"}
    for name in filter(None, names.split(",")):
        try:
            if not issubclass(kind := pkgutil.resolve_name(name), Stage):
                raise TypeError("it is no subclass of handmill.Stage")
            stages.append(stage := kind())
            if clashes := taken & stage.columns.keys():
                raise ValueError(f"there is a column {min(clashes)} already")
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            advice = "mend it, or go on without it by --reset stages"
            raise UsageError(f"the stage {name} cannot be used: {error}; {advice}") from None
        taken |= stage.columns.keys()
    return stages
