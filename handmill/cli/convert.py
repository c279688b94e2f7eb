"""handmill convert."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from handmill.storage.ledger import Batch


def convert(dataset: str, /, *, out: str, model: Path | None = None) -> None:
    """Write a dataset again in another hand model, with the same samples, splits and reviews.

    No video is needed. A rerun adds the sources that the new dataset lacks.

    Args:
        dataset: The dataset, which stays as it is.
        out: The new dataset: a folder, or s3://bucket/prefix.
        model: MANO's zip, its folder or MANO_RIGHT.pkl. Without it, the open hand.
    """
    from handmill.collection.summary import counted
    from handmill.sharing.convert import convert

    def show(batch: "Batch") -> None:
        print(
            f"Converted {counted(batch.found, 'hand')} of {counted(len(batch.sources), 'source')}.",
            flush=True,
        )

    print(f"Added {counted(convert(dataset, out, model, show), 'source')} to {out}")
