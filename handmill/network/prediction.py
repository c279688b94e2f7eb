"""The network as a stage that follows the fit, and its meshes drawn over their sources."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from handmill.collection.overlays import with_meshes, write_overlay
from handmill.fitting.api import fit
from handmill.hand.arrays import Picture
from handmill.hand.camera import image_vertices, project
from handmill.media.own_files import marked
from handmill.media.photos import read_photo
from handmill.media.probing import probe
from handmill.media.spans import frames_within
from handmill.media.video import read_frames, sample
from handmill.network.predictor import camera_meshes
from handmill.settings import frame_rate
from handmill.sharing.shards import Samples, by_frame, samples_by_source
from handmill.stages import crops
from handmill.stages.fit import with_fit
from handmill.stages.stage import Resource, Stage
from handmill.storage.dataset import Dataset
from handmill.storage.layout import OVERLAYS
from handmill.storage.schema import MESH, to_numpy
from handmill.threads import FEW_CORES, in_parallel, one_thread


class Predict(Stage):
    """The mesh and the joints become the network's; the parameters and scores are a fit to those joints."""

    columns = MESH
    checkpoint_digest: str
    looks: int | None = None
    network: Resource[Any]

    def __call__(self, hands: pa.Table) -> pa.Table:
        model, K = self.network.model, to_numpy(hands, "K")
        meshes, is_left = camera_meshes(self.network, hands, self.looks), to_numpy(hands, "is_left")
        joints = model.joint_regressor @ meshes
        fitted = fit(joints_3d=joints, is_left=is_left, K=K, model=model)
        hands = with_fit(hands, replace(fitted, joints_3d=joints, joints_2d=project(joints, K)))
        return self.with_columns(hands, vertices=image_vertices(meshes, K), origin=["predicted"] * len(hands))


@one_thread()
def draw_predictions(location: str, paths: Mapping[str, Path]) -> None:
    """A JPEG for each photo and an MP4 for each video that has a hand. `paths` are their files, by id."""
    with Dataset.edit(location) as dataset:
        batches = [batch for batch in dataset.ledger.batches if paths.keys() & batch.source_ids]
        for samples in samples_by_source(dataset.folder, batches):
            if (source := samples.source).id in paths and source.kind == "photo":
                drawn = with_meshes(
                    read_photo(paths[source.id]).bgr, pa.concat_tables(samples.tables()), dataset.faces
                )
                dataset.folder.write(
                    f"{OVERLAYS}/{source.id}.jpg", marked(crops.encode(drawn)), durable=False
                )
            elif source.id in paths:
                fps = frame_rate(dataset.ledger.batch_of(source.id).detection)
                pictures = _drawn_frames(dataset, samples, paths[source.id], fps)
                write_overlay(dataset.folder, source.id, pictures, min(fps, source.fps))


def _drawn_frames(dataset: Dataset, samples: Samples, path: Path, fps: float) -> Iterator[Picture]:
    """Every frame that was looked at."""

    def with_hands() -> Iterator[tuple[Picture, Any]]:
        labelled, video = by_frame(samples.tables()), probe(path)
        index, hands = next(labelled)
        indices = chain(*frames_within(samples.source.spans, video.timestamps, sample(video, fps)))
        for frame in read_frames(video, indices, threads=FEW_CORES):
            yield frame.bgr, hands if frame.index == index else None
            if frame.index >= index:
                index, hands = next(labelled, (-1, hands))

    return in_parallel(lambda each: with_meshes(*each, dataset.faces) if each[1] else each[0], with_hands())
