"""The names within a dataset's folder."""

INFO = "dataset.json"
MANIFEST = "labels.json"  # a labels-only copy has this in its place
FACES = "faces.npy"
CONTACT_SHEET = "contact_sheet.jpg"
LEDGER = "ledger"
SHARDS = "samples"
# Stands in while there is no sample, so that readers still find the columns.
EMPTY_SHARD = f"{SHARDS}/empty.parquet"
REVIEWS = "reviews"
VIDEOS = "kept_videos"
OVERLAYS = "overlays"
LOST = "lost_frames"
DAMAGED = "damaged"
PARTS = "parts"
DOWNLOADS = "downloads"

OWN_NAMES = frozenset(
    (
        FACES,
        CONTACT_SHEET,
        LEDGER,
        SHARDS,
        "hands",
        "outcomes",
        "frames",
        "texts",
        "sequences",
        REVIEWS,
        VIDEOS,
        OVERLAYS,
        LOST,
        DAMAGED,
        PARTS,
        DOWNLOADS,
    )
)
