"""Which of the listed photos are the frames of a video."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from handmill.local_paths import key_of
from handmill.media.frame_folders import series_in
from handmill.media.sources import Source, content_digest, source_id
from handmill.storage.dataset import Dataset


class FrameFolders:
    """A folder is a video if `fps` is given, or if the dataset has or had it as one."""

    def __init__(self, dataset: Dataset, fps: float | None) -> None:
        self._dataset, self._fps = dataset, fps
        videos = [record for record in dataset.ledger if record.folder_fps]
        self._rates = {key: each.folder_fps for each in videos for key in (each.path_key, each.digest)}

    def joined(self, sources: list[Source]) -> list[Source]:
        """Each such video stands where its first photo stood. Most of its frames must be listed."""
        if not (self._fps or self._rates or self._dataset.info.removed):
            return sources
        photos: dict[Path, dict[str, Source]] = defaultdict(dict)
        for source in (each for each in sources if each.kind == "photo"):
            photos[Path(source.uri).parent][Path(source.uri).name] = source
        videos = dict(pair for folder, own in photos.items() for pair in self._video_of(folder, own))
        return list({(one := videos.get(each.id, each)).id: one for each in sources}.values())

    def _video_of(self, folder: Path, photos: dict[str, Source]) -> Iterator[tuple[str, Source]]:
        """By the id of each frame. A frame that another folder has too was listed only there."""
        names = [name for files in series_in(folder).values() for _, name in files]
        frames = [photos[name] for name in names if name in photos]
        if 2 * len(frames) <= len(names):
            return
        digest = content_digest(folder)
        fps = self._fps or self._rates.get(key_of(folder)) or self._rates.get(digest)
        if fps or self._dataset.has_removed(digest):
            name = PurePosixPath(frames[0].name).parent
            video = replace(
                frames[0],
                uri=str(folder),
                kind="video",
                folder_group=None,
                folder_fps=fps,
                frame_ids=[each.id for each in frames],
                id=source_id(folder.name, digest),
                name=str(name) if name.name else folder.name,
            )
            yield from ((each.id, video) for each in frames)
