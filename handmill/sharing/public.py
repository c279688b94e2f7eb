"""What may be published of a dataset's description: no picture, and no path of the machine that made it."""

from pathlib import PureWindowsPath
from typing import Any

from handmill.storage.dataset import Info
from handmill.storage.ledger import Batch, SourceRecord

_PATHS = ("weights", "openpose_json", "model")


def public_source(source: SourceRecord) -> SourceRecord:
    """The ledger's fingerprint is made of thumbnails, and a cause may quote a path."""
    local = {} if source.kind == "link" else {"uri": _file_name(source.uri), "title": _pathless(source.title)}
    return source.model_copy(update=local | {"fingerprint": None, "cause": None})


def public_batch(batch: Batch) -> Batch:
    sources = [public_source(source) for source in batch.sources if source.kept]
    return batch.model_copy(update={"sources": sources, "detector": _pathless(batch.detector), "seconds": {}})


def public_info(info: Info) -> Info:
    return Info(
        model=info.model.model_copy(update={"path": None}),
        detectors=[_pathless(detector) for detector in info.detectors],
        settings={name: value for name, value in _pathless(info.settings).items() if name not in _PATHS},
    )


def _pathless(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _pathless(each) for name, each in value.items()}
    return _file_name(value) if isinstance(value, str) and PureWindowsPath(value).root else value


def _file_name(path: str) -> str:
    return PureWindowsPath(path).name  # it takes both kinds of slash
