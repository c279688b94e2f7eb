"""The stages of `collect` as plain functions, and MediaPipe as their peer, for the labels benchmark."""

import json
import subprocess
from pathlib import Path

import numpy as np
import platformdirs
import pyarrow as pa
import pyarrow.parquet
from labels_sets import Columns, Source

from handmill.detection.registry import describe, load_detector
from handmill.detection.tracking import track_hands
from handmill.filtering.thresholds import judge
from handmill.stages.detect import detection_rows, detection_table
from handmill.stages.fit import FitHands
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import to_numpy


def detect(
    sources: list[Source], fps: float, cached: Path | None = None, network: Path | None = None
) -> pa.Table:
    """The detections, whose `source_id` is the source's number. `cached` is read, or else written."""
    if cached and cached.exists():
        return pyarrow.parquet.read_table(cached)
    rows = []
    for number, source in enumerate(sources):
        record = SourceRecord(
            id=str(number), uri=source.path.name, kind="photo" if source.is_photo else "video"
        )
        for frame, hands in track_hands(
            load_detector("builtin", network=network), source.path, source.frames(fps)
        ):
            rows += detection_rows(record, frame, hands)
    table = detection_table(rows)
    if cached:
        cached.parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(table, cached)
    return table


def fit_and_filter(detections: pa.Table) -> Columns:
    """Every numeric column of the fitted hands, with the `reason` that the default filters give."""
    if not len(detections):
        return {"kept": np.zeros(0, bool), "frame_index": np.zeros(0, int), "source": np.zeros(0, int)}
    info = describe(load_detector("builtin"))
    table = FitHands(calibration=info.calibration)(detections)
    numeric = [field.name for field in table.schema if field.type != pa.string() and field.name != "image"]
    hands = {name: to_numpy(table, name) for name in numeric}
    reasons = judge(hands, info.thresholds)
    source = np.array(table["source_id"].to_pylist(), int)
    return hands | {"source": source, "reason": reasons, "kept": ~reasons.astype(bool)}


def run_peer(python: Path, solution: str, name: str, sources: list[Source], fps: float) -> Columns:
    """MediaPipe's `hands` or `holistic`, which keeps all that it finds. Its results are cached."""
    cached = platformdirs.user_cache_path("handmill") / "benchmark-peer" / f"{solution}-{name}-{fps:g}.json"
    if not cached.exists():
        jobs = json.dumps([(str(source.path), source.indices(fps)) for source in sources])
        command = [python, Path(__file__).with_name("labels_peer.py"), solution]
        found = subprocess.run(command, input=jobs, capture_output=True, text=True, check=True).stdout
        cached.parent.mkdir(parents=True, exist_ok=True)
        cached.write_text(found)
    hands = {name: np.array(values) for name, values in json.loads(cached.read_text()).items()}
    return hands | {"kept": np.ones(len(hands["source"]), bool)}
