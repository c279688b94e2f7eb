"""`handmill view` on 500,000 hands, timed in Chromium from the command's start and from each click.

    python benchmarks/viewer.py

The hands are copies of a few rendered ones, with random scores, in batches of 4,000. Parquet's dictionaries
keep those files small. With --full-size they are written as `collect` writes them, which takes about 3 GB.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import Page

sys.path.append(str(Path(__file__).parent.parent))

from handmill.collection.batches import BATCH_HANDS
from handmill.filtering.thresholds import judge
from handmill.stages.filter import Filter
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Batch, SourceRecord
from handmill.storage.reviews import Review
from handmill.storage.schema import HANDS, OUTCOMES, SCORES, to_numpy, to_table
from handmill.storage.tables import ROW_GROUP, read_table, write_tables
from tests.web.browser import LAPTOP, chromium
from tests.web.datasets import add, detections

A_SOURCE = 250
THRESHOLDS = {"min_confidence": 0.7, "min_sharpness": 0.2}
# The element that each step presses. The steps add up.
FILTERS = {
    "side": "[data-side=left]",
    "split": "[data-split=val]",
    "source": "[data-source] >> nth=3",
    "cleared": "#clear",
    "reason": "[data-outcome=low_confidence]",
    "all hands": "[data-outcome=all]",
    "sorted by a score": "[data-score=sharpness] button",
    "threshold preview": "[type=range][aria-label=min_confidence]",
    "score range": "[data-score=size_px] svg",
}
# The milliseconds from the next click until the new page is there, and until every tile is painted.
WATCH = """() => { window.timing = new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error("no new page was painted within 30 s")), 30000);
    let clicked, answered;
    const shown = document.querySelector("#gallery > *");
    addEventListener("pointerdown", () => (clicked = performance.now()), {once: true, capture: true});
    new MutationObserver((_, observer) => {
        if (shown.isConnected) return;
        answered ??= performance.now();
        if (document.querySelector(".tile:not([data-id])")) return;
        observer.disconnect();
        resolve([answered - clicked, performance.now() - clicked]);
    }).observe(document.querySelector("#gallery"), {subtree: true, childList: true, attributes: true});
}); }"""


def build(folder: Path, hands: int, full_size: bool) -> Path:
    seed = add(
        folder / "seed", detections("right", range(0, 72, 9)), detections("left", range(4), is_left=True)
    )
    originals = read_table(Dataset.open(seed).folder, "hands/000000.parquet")
    random = np.random.default_rng(0)
    with Dataset.create_or_edit(folder / "large") as dataset:
        for start in range(0, hands, BATCH_HANDS):
            rows = np.arange(start, min(start + BATCH_HANDS, hands))
            write_batch(dataset, copies(originals, rows, random), full_size)
    return folder / "large"


def copies(originals: pa.Table, rows: np.ndarray, random: np.random.Generator) -> pa.Table:
    sources, frames = np.divmod(rows, A_SOURCE)
    columns = {name: random.beta(5, 2, len(rows)).astype(np.float32) for name in SCORES} | {
        "sample_id": [f"youtube-{row // A_SOURCE:011d}-{row % A_SOURCE:06d}-0" for row in rows],
        "source_id": [f"youtube-{source:011d}" for source in sources],
        "frame_index": frames,
        "timestamp": frames / 5,
        "track_id": frames // 50,
    }
    return to_table(HANDS, columns, base=originals.take(random.integers(len(originals), size=len(rows))))


def write_batch(dataset: Dataset, hands: pa.Table, full_size: bool) -> None:
    """The viewer reads no shards, so none is written."""
    counts = hands["source_id"].value_counts().to_pylist()
    sources = [
        SourceRecord(id=each["values"], uri="", kind="link", found=each["counts"], frames=each["counts"])
        for each in counts
    ]
    for source in sources:
        source.title, source.kept = f"Video {source.id[-5:]}", source.found
    dataset.ledger.assign_splits(sources)
    stage = Filter(thresholds=THRESHOLDS, max_per_video=500)
    batch = Batch(number=dataset.ledger.next_number, sources=sources, filtered_with=stage.provenance)
    batch.reviews_digest = Review().digest
    if full_size:
        write_tables(dataset.folder, batch.file("hands"), HANDS, [hands])
    else:
        with dataset.folder.writing(batch.file("hands"), durable=False) as stream:
            pq.write_table(hands, stream, ROW_GROUP, write_statistics=False)
    reasons = judge({name: to_numpy(hands, name) for name in [*SCORES, "valid"]}, THRESHOLDS)
    nothing = pa.nulls(len(hands), pa.string())
    columns = {"reason": reasons, "kept": ~reasons.astype(bool), "verdict": nothing, "split": nothing}
    write_tables(
        dataset.folder, batch.file("outcomes"), OUTCOMES, [to_table(OUTCOMES, columns, hands)], BATCH_HANDS
    )
    dataset.ledger.save(batch)


def time_filter(page: Page, selector: str) -> dict[str, float]:
    page.wait_for_timeout(700)  # a person looks at the page first
    box = page.locator(selector).bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.4, box["y"] + box["height"] / 2)
    page.evaluate(WATCH)
    page.mouse.down()
    if selector.endswith("svg"):
        page.mouse.move(box["x"] + box["width"] * 0.9, box["y"])
    page.mouse.up()
    answered_ms, painted_ms = page.evaluate("() => window.timing")
    return {"answered_s": answered_ms / 1000, "painted_s": painted_ms / 1000}


def measure(dataset: Path) -> dict:
    with chromium() as browser:
        page = browser.new_page(viewport=LAPTOP)
        started = time.perf_counter()
        command = [sys.executable, "-m", "handmill", "view", str(dataset), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = re.search(r"http://\S+", server.stdout.readline())[0]
                listening_s = time.perf_counter() - started
                page.goto(address)
                page.wait_for_selector("#gallery:has(.tile):not(:has(.tile:not([data-id])))")
                first_page_s = time.perf_counter() - started
                filters = {name: time_filter(page, selector) for name, selector in FILTERS.items()}
                memory_mb = peak_memory_mb(server.pid)
            finally:
                server.terminate()
    slowest = {
        f"slowest_filter_{name}": max(each[name] for each in filters.values())
        for name in ("answered_s", "painted_s")
    }
    return {
        "listening_s": listening_s,
        "first_page_s": first_page_s,
        **slowest,
        "memory_mb": memory_mb,
        "filters": filters,
    }


def peak_memory_mb(pid: int) -> float:
    """Only Linux tells the peak; elsewhere this is the present size."""
    if (status := Path(f"/proc/{pid}/status")).exists():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 / 1e6
    return psutil.Process(pid).memory_info().rss / 1e6


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--hands", type=int, default=500_000)
    parser.add_argument("--full-size", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = {"hands": arguments.hands} | measure(
            build(Path(folder), arguments.hands, arguments.full_size)
        )
    first = {"answered_s": result["listening_s"], "painted_s": result["first_page_s"]}
    title = f"{arguments.hands:,} hands, in a server of {result['memory_mb']:.0f} MB"
    harness.show(title, {"first page, from the command": first} | result["filters"])
    harness.finish(arguments, result)


if __name__ == "__main__":
    main()
