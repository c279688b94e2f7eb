"""The network's meshes for photos and videos, as a dataset. The detector only places the crops."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from handmill.collection.commit import commit, write_hands
from handmill.collection.contact_sheet import write_contact_sheet
from handmill.collection.extract import Extraction, extract_photos, extract_video, failure
from handmill.collection.fit import hands_table
from handmill.collection.job import Job, detector_of
from handmill.collection.pool import discard_parts
from handmill.collection.summary import Summary
from handmill.detection.registry import describe
from handmill.devices import torch_device
from handmill.errors import SourceError, UsageError
from handmill.fitting.api import fit
from handmill.hand.camera import image_vertices, project
from handmill.media.sources import Source, plan
from handmill.network.checkpoint import Checkpoint
from handmill.network.lifting import at_usual_size
from handmill.network.network import Crops, MeshNetwork
from handmill.network.overlays import write_overlays
from handmill.network.settings import Predicting
from handmill.settings import Detecting, Settings
from handmill.sharing.card import write_card
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Batch
from handmill.storage.schema import MESHED_HANDS, to_numpy, to_table
from handmill.storage.tables import stream_tables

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
    detector = describe(detector_of(detecting))
    with Dataset.create_or_edit(out, settings.model or checkpoint.description.hand_model.path) as dataset:
        if any(batch.origin != "predict" for batch in dataset.ledger.batches):
            raise UsageError(
                f"{dataset.folder.uri} holds labels, which predictions would spoil; use another --out"
            )
        dataset.update(settings=settings.only(Detecting))
        job, records = Job(dataset.folder.uri, dataset.claim, detecting, detector), []
        for extraction in _extractions(job, [each for each in planned.sources if _is_input(each, dataset)]):
            records += extraction.sources
            batch = _enter(dataset, job, network, extraction)
            if settings.overlays and batch.found:
                write_overlays(dataset, batch, settings.fps)
        write_contact_sheet(dataset)
        write_card(dataset)
    return Summary(dataset.folder.uri, records, planned.problems)


def predicted_hands(network: MeshNetwork, detections: pa.Table) -> pa.Table:
    """The mesh and the joints are the network's; the parameters and scores are a fit to those joints."""
    hands = Crops(*(to_numpy(detections, name) for name in Crops._fields))
    K, regressor = to_numpy(detections, "K"), network.model.joint_regressor
    meshes = at_usual_size(network.in_frames(hands), K, regressor, network.model.v_template)
    joints = regressor @ meshes
    fitted = fit(joints_3d=joints, is_left=hands.is_left, K=K, model=network.model)
    own = {"vertices": image_vertices(meshes, K), "origin": ["predicted"] * len(detections)}
    fitted = replace(fitted, joints_3d=joints, joints_2d=project(joints, K))
    return to_table(MESHED_HANDS, own, base=hands_table(detections, fitted))


def _is_input(source: Source, dataset: Dataset) -> bool:
    return not (dataset.owns(source.uri) or dataset.has_removed(source.id))


def _extractions(job: Job, sources: Sequence[Source]) -> Iterator[Extraction]:
    photos = [source for source in sources if source.kind == "photo"]
    for start in range(0, len(photos), _PHOTOS_A_BATCH):
        yield extract_photos(job, photos[start : start + _PHOTOS_A_BATCH])
    for video in (source for source in sources if source.kind == "video"):
        try:
            yield extract_video(job, job.record(video), Path(video.uri))
        except SourceError as error:
            yield Extraction(sources=[failure(job, video, error)])


def _enter(dataset: Dataset, job: Job, network: MeshNetwork, extraction: Extraction) -> Batch:
    """A failure is reported, and leaves the dataset as it was."""
    done = [source for source in extraction.sources if source.state == "done"]
    for source in done:
        source.key = _KEY
    batch = Batch(number=dataset.ledger.next_number, sources=done, origin="predict", detector=job.detector)
    if batch.found:
        detections = (table for name in extraction.files for table in stream_tables(dataset.folder, name))
        hands = (predicted_hands(network, table) for table in detections if len(table))
        batch.sha256[batch.hands] = write_hands(dataset.folder, batch, hands, MESHED_HANDS)
    if done:
        commit(dataset, batch)
    discard_parts(dataset.folder, extraction.files)
    return batch
