"""The network at work on frames as they are detected, so that a source is decoded only once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from handmill.collection import crops
from handmill.collection.detections import Row
from handmill.collection.extract import Detected, all_rows
from handmill.collection.fit import hands_table
from handmill.collection.overlays import OverlayVideo, with_meshes
from handmill.fitting.api import fit
from handmill.hand.arrays import Picture
from handmill.hand.camera import image_vertices, project
from handmill.network.lifting import at_usual_size
from handmill.network.model.network import Crops, MeshNetwork
from handmill.storage.dataset import OVERLAYS
from handmill.storage.folder import Folder
from handmill.storage.schema import MESHED_HANDS, to_numpy, to_table

_FRAMES_A_BATCH = 8


@dataclass(frozen=True)
class Predictor:
    """Gives detections their `vertices`. Without `overlays` it draws nothing."""

    network: MeshNetwork
    overlays: Folder | None

    def of_photo(self, _: int, detected: Iterable[Detected]) -> list[Row]:
        [photo] = self._meshed(detected)
        if self.overlays and photo.rows:
            name = f"{OVERLAYS}/{photo.rows[0]['source_id']}.jpg"
            self.overlays.write(name, crops.encode(self._drawn(photo)), durable=False)
        return photo.rows

    def of_part(self, video: OverlayVideo, number: int, detected: Iterable[Detected]) -> list[Row]:
        if not self.overlays:
            return all_rows(number, self._meshed(detected))
        rows: list[Row] = []

        def pictures() -> Iterator[Picture]:
            for each in self._meshed(detected):
                rows.extend(each.rows)
                yield self._drawn(each)

        video.add(number, pictures())
        return rows

    def fitted(self, detections: pa.Table) -> pa.Table:
        """The mesh and the joints are the network's; the parameters and scores are a fit to those joints."""
        model, K = self.network.model, to_numpy(detections, "K")
        meshes = at_usual_size(to_numpy(detections, "vertices"), K, model.joint_regressor, model.v_template)
        joints = model.joint_regressor @ meshes
        fitted = fit(joints_3d=joints, is_left=to_numpy(detections, "is_left"), K=K, model=model)
        fitted = replace(fitted, joints_3d=joints, joints_2d=project(joints, K))
        own = {"vertices": image_vertices(meshes, K), "origin": ["predicted"] * len(detections)}
        return to_table(MESHED_HANDS, own, base=hands_table(detections, fitted))

    def _meshed(self, detected: Iterable[Detected]) -> Iterator[Detected]:
        detected = iter(detected)
        while batch := list(islice(detected, _FRAMES_A_BATCH)):
            if rows := [row for each in batch for row in each.rows]:
                images, affines, sides = ([row[name] for row in rows] for name in Crops._fields)
                meshes = self.network.in_frames(Crops(images, np.array(affines), np.array(sides)))
                for row, mesh in zip(rows, meshes, strict=True):
                    row["vertices"] = mesh
            yield from batch

    def _drawn(self, detected: Detected) -> Picture:
        hands = [(row["vertices"], row["is_left"]) for row in detected.rows]
        return with_meshes(detected.frame.bgr, hands, self.network.model.faces)
