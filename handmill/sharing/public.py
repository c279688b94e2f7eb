"""What a labels-only copy says of its dataset: no picture, and nothing about the machine that made it."""

from handmill.settings import Detecting, Downloading
from handmill.storage.dataset import Info
from handmill.storage.ledger import FORMAT_VERSION, Batch


def public_batch(batch: Batch) -> Batch:
    """The ledger's fingerprint is made of thumbnails."""
    private = dict.fromkeys(("fingerprint", "path_key", "modified_ns", "subtitles_key", "cause", "group"))
    sources = [source.model_copy(update=private) for source in batch.sources if source.kept]
    stage = batch.detected_with and batch.detected_with.model_copy(update={"settings": batch.detection})
    facts = {"format_version": FORMAT_VERSION, "seconds": {}, "files": {}}
    return batch.model_copy(update=facts | {"sources": sources, "detected_with": stage})


def public_info(info: Info) -> Info:
    """The recipient lacks the maker's files and stages."""
    private = {*Detecting.path_names(), *Downloading.model_fields, "stages"}
    return Info(
        model=info.model,
        settings={name: value for name, value in info.settings.items() if name not in private},
    )
