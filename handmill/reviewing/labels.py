"""The label of a stored hand: its row, with people's corrections laid over it, and its mesh."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from handmill.hand.camera import image_vertices
from handmill.hand.model import HandModel
from handmill.hand.skinning import pose_hand
from handmill.storage.reviews import Correction
from handmill.storage.schema import PARAMETERS, to_numpy


def corrected(hands: pa.Table, corrections: Mapping[str, Correction]) -> pa.Table:
    """Rows of a hands file, in any columns that include `sample_id`, as people have corrected them."""
    ids = hands["sample_id"].to_pylist() if corrections else []
    rows = [row for row, sample_id in enumerate(ids) if sample_id in corrections]
    if not rows:
        return hands
    revised = [row | corrections[row["sample_id"]].columns for row in hands.take(rows).to_pylist()]
    order = np.arange(len(hands))
    order[rows] = len(hands) + np.arange(len(rows))
    return pa.concat_tables([hands, pa.Table.from_pylist(revised, hands.schema)]).take(order)


def label_vertices(model: HandModel, hands: pa.Table) -> np.ndarray:
    """The `vertices` column, from the stored parameters."""
    mesh = pose_hand(model, *(to_numpy(hands, name) for name in (*PARAMETERS, "is_left")))
    return np.asarray(image_vertices(mesh.vertices, to_numpy(hands, "K")))
