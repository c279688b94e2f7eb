"""What a labels-only copy says of its dataset: no picture, and nothing about the machine that made it."""

from handmill.local_paths import without_keys
from handmill.settings import Detecting, Downloading
from handmill.storage.dataset import Info
from handmill.storage.ledger import FORMAT_VERSION, Batch, Provenance


def public_batch(batch: Batch) -> Batch:
    """The ledger's fingerprint is made of thumbnails."""
    private = dict.fromkeys(("fingerprint", "path_key", "modified_ns", "subtitles_key", "cause", "group"))
    sources = [
        source.model_copy(update=private) for source in batch.sources if source.kept or source.has_sequences
    ]
    facts = {"format_version": FORMAT_VERSION, "seconds": {}, "files": {}, "sources": sources}
    detected_with = batch.detected_with and _public_stage(batch.detected_with)
    stages = list(map(_public_stage, batch.stages))
    return batch.model_copy(update=facts | {"detected_with": detected_with, "stages": stages})


def _public_stage(stage: Provenance) -> Provenance:
    return stage.model_copy(update={"settings": without_keys(stage.settings)})


def public_info(info: Info) -> Info:
    """The recipient lacks the maker's files and stages."""
    private = {*Detecting.path_names(), *Downloading.model_fields, "stages"}
    return Info(
        model=info.model,
        settings={name: value for name, value in info.settings.items() if name not in private},
    )
