"""The network's meshes for photos and videos, as a dataset. The detector only places the crops."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

from handmill.collection.commit import commit, write_hands
from handmill.collection.contact_sheet import write_contact_sheet
from handmill.collection.extract import Extraction, extract_photos, extract_video, failure
from handmill.collection.job import Job, detector_of
from handmill.collection.overlays import OverlayVideo
from handmill.collection.pool import discard_parts, discard_parts_of
from handmill.collection.summary import Summary
from handmill.detection.registry import describe
from handmill.devices import torch_device
from handmill.errors import SourceError, UsageError
from handmill.media.probing import probe
from handmill.media.sources import Source, plan
from handmill.network.checkpoint import Checkpoint
from handmill.network.predictor import Predictor
from handmill.network.settings import Predicting
from handmill.settings import Detecting, Settings
from handmill.sharing.card import write_card
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Batch
from handmill.storage.schema import MESHED_HANDS
from handmill.storage.tables import stream_tables
from handmill.threads import CORES, one_thread

_PHOTOS_A_BATCH = 1000
# No run of `collect` has this key, so none takes a predicted source for one of its own.
_KEY = "predict"


def predict(run: Path, inputs: Sequence[str], out: str, settings: Predicting) -> Summary:
    """Predict into the dataset at `out`, in place of any earlier predictions for the same sources."""
    planned = plan(inputs)
    if links := [source for source in planned.sources if source.kind not in ("video", "photo")]:
        raise UsageError(f"predict takes photos and videos on disk, not links such as {links[0].public_uri}")
    checkpoint = Checkpoint.load(run, settings.model)
    network = checkpoint.network.to(torch_device(settings.device))
    detecting = Settings(device=settings.device, **settings.only(Detecting))
    detector = describe(detector_of(detecting)).model_dump(mode="json")
    # The dataset is let go first: losing its claim is what tells the threads to stop.
    with (
        one_thread(),
        _one_torch_thread(),
        ThreadPoolExecutor(CORES + 1) as threads,
        Dataset.create_or_edit(out, network.model.path) as dataset,
    ):
        if any(batch.origin != "predict" for batch in dataset.ledger.batches):
            raise UsageError(
                f"{dataset.folder.uri} holds labels, which predictions would spoil; use another --out"
            )
        dataset.update(settings=settings.only(Detecting))
        job, records = Job(dataset.folder.uri, dataset.claim, detecting, detector), []
        predictor = Predictor(network.eval(), dataset.folder if settings.overlays else None)
        for extraction in _extractions(job, predictor, _inputs(planned.sources, dataset), threads):
            records += extraction.sources
            _enter(dataset, job, predictor, extraction)
        write_contact_sheet(dataset)
        write_card(dataset)
    return Summary(dataset.folder.uri, records, planned.problems)


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """The network runs in each of the detection's threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _inputs(sources: Sequence[Source], dataset: Dataset) -> list[Source]:
    return [each for each in sources if not (dataset.owns(each.uri) or dataset.has_removed(each.id))]


def _extractions(
    job: Job, predictor: Predictor, sources: Sequence[Source], threads: Executor
) -> Iterator[Extraction]:
    photos = [source for source in sources if source.kind == "photo"]
    for start in range(0, len(photos), _PHOTOS_A_BATCH):
        yield extract_photos(job, photos[start : start + _PHOTOS_A_BATCH], predictor.of_photo)
    videos = [source for source in sources if source.kind == "video"]
    yield from threads.map(partial(_extract_video, job, predictor), videos)


def _extract_video(job: Job, predictor: Predictor, source: Source) -> Extraction:
    discard_parts_of(job.folder, source.id)  # they would lack their overlay, and may be another network's
    try:
        video = probe(Path(source.uri))
        with OverlayVideo.begin(job.folder, min(job.settings.fps, video.fps)) as overlay:
            extraction = extract_video(job, job.record(source), video, partial(predictor.of_part, overlay))
            if predictor.overlays and extraction.sources[0].found:
                overlay.save(source.id)
    except SourceError as error:
        return Extraction(sources=[failure(job, source, error)])
    return extraction


def _enter(dataset: Dataset, job: Job, predictor: Predictor, extraction: Extraction) -> None:
    """A failure is reported, and leaves the dataset as it was."""
    done = [source for source in extraction.sources if source.state == "done"]
    for source in done:
        source.key = _KEY
    batch = Batch(number=dataset.ledger.next_number, sources=done, origin="predict", detector=job.detector)
    if batch.found:
        detections = (table for name in extraction.files for table in stream_tables(dataset.folder, name))
        hands = (predictor.fitted(table) for table in detections if len(table))
        batch.sha256[batch.hands] = write_hands(dataset.folder, batch, hands, MESHED_HANDS)
    if done:
        commit(dataset, batch)
    discard_parts(dataset.folder, extraction.files)
