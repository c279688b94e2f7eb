"""What the annotation page asks of the server."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
from pydantic import BaseModel
from starlette.responses import Response
from starlette.routing import Route

from handmill.annotation.clicks import crop_key, move_crop, restore_crop
from handmill.annotation.crops import follow_marks
from handmill.annotation.depth.crop import CROP_PX
from handmill.annotation.depth.pictures import crop_picture, frame_picture
from handmill.annotation.editor import Editor
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.solve import solve
from handmill.annotation.progress import Progress
from handmill.annotation.project import Project
from handmill.annotation.proposals import colour_frame
from handmill.annotation.publish import check_destination, publish
from handmill.annotation.terms.marks import Coordinate, Marks
from handmill.errors import UsageError
from handmill.hand.arrays import Picture
from handmill.storage.folder import Folder
from handmill.storage.records import read_record
from handmill.web.revisions import Revisions, Write, revision_of, tied, write_route
from handmill.web.server import route
from handmill.web.solving import Solver

PAGE = "annotate.html"
_BOOKMARK = "bookmark.json"
_ZOOM = 5


class Marking(Write):
    marks: Marks
    insist: bool = False


class Click(Write):
    """In the frame's pixels. Without one, the frame shows no hand, or gets its `earlier` crop back."""

    pixel: tuple[Coordinate, Coordinate] | None = None
    earlier: int | None = None


class Side(Write):
    is_left: bool


class Bookmark(BaseModel):
    frame: int


class Nothing(BaseModel):
    pass


class Annotator:
    """Solves in the background. Leaving its `with` block abandons a solve, which loses no marks."""

    def __init__(self, project: Project, out: str = "") -> None:
        self._project, self._out = project, check_destination(project, out)
        self._editor, self._lock = Editor(project), threading.Lock()
        self._solver = Solver(self._solve)

    def __enter__(self) -> "Annotator":
        return self

    def __exit__(self, *_: object) -> None:
        self._solver.stop()

    def routes(self) -> list[Route]:
        alone, project, frame = self._alone, self._project, "/api/frames/{frame:int}"
        routes = [
            route("/api/project", self.project),
            route("/api/status", self.status),
            route("/api/overview", alone(self.overview)),
            route("/api/bookmark", self.set_bookmark, Bookmark),
            route("/api/solve", alone(lambda _: self._solver.start()), Nothing),
            route("/api/stop", lambda _: self._solver.stop(), Nothing),
            route(frame, alone(self.frame)),
            route(f"{frame}/crop.jpg", self.crop_picture),
            route(f"{frame}/colour.jpg", self.colour_picture),
            route(f"{frame}/whole.jpg", lambda frame: _jpeg(frame_picture(project.depth(frame)))),
            route(f"{frame}/try", alone(lambda marks, frame: self._editor.try_marks(frame, marks)), Marks),
            write_route(f"{frame}/marks", alone(self.save_marks), Marking),
            write_route(f"{frame}/hand", alone(self.set_crop), Click),
            write_route("/api/side", alone(self.set_side), Side),
        ]
        identity = revision_of("project", project.folder, project.info.id)
        return tied(routes, identity, f"the project {project.folder}")

    def project(self) -> dict[str, Any]:
        info, bookmark = self._project.info, None
        with suppress(OSError, UsageError):
            bookmark = read_record(Folder.at(self._project.folder), _BOOKMARK, Bookmark).frame
        facts = info.model_dump(include={"title", "frames", "width", "height", "references"})
        facts["has_colour"] = bool(info.color and (self._project.folder / info.color).exists())
        return facts | {"faces": self._project.model.faces, "crop_px": CROP_PX, "bookmark": bookmark}

    def status(self) -> dict[str, Any]:
        """This never waits for the editor, so that a solve's progress shows."""
        solving = self._solver.state
        if self._lock.acquire(blocking=False):
            try:
                self._editor.refresh()
            finally:
                self._lock.release()
        return {"revision": self._editor.revision, "solving": solving}

    def overview(self) -> dict[str, Any]:
        editor, standing, solved = self._editor, self._editor.standing, None
        if solution := standing.solution:
            rows = standing.current_rows
            solved = {
                "frames": solution.frames[rows],
                "uncertainty_mm": solution.uncertainty_mm[rows].round(1),
            }
            solved["left_out"] = solution.frames[rows & ~solution.fits]
        return {
            "is_left": self._project.info.is_left,
            "revisions": self._side_revision(),
            "with_hand": editor.frames,
            "confirmed": editor.confirmed,
            "drafts": editor.drafts,
            "next": editor.next_frame(),
            "solved": solved,
            "standing": standing.of_all,
            "out": self._out,
            "written_to": standing.written_to,
        }

    def frame(self, frame: int) -> dict[str, Any]:
        crop, standing = self._project.crop(frame), self._editor.standing
        return {
            "revisions": self._marks_revision(frame) | self._crop_revision(frame),
            "standing": standing.of(frame),
            "outcome": None if (outcome := standing.outcome(frame)) is None else outcome.message,
            "is_proposed": self._editor.proposals.at(frame) is not None,
            "crop_key": crop_key(self._project, frame),
            "crop_from_frame": crop and crop.from_frame,
            "hand": crop and self._editor.show(frame),
        }

    def crop_picture(self, frame: int) -> Response:
        crop = self._project.crop(frame)
        return _jpeg(crop_picture(crop, _ZOOM)) if crop else Response(status_code=404)

    def colour_picture(self, frame: int) -> Response:
        """The same part of the frame as `crop_picture` shows."""
        if not (crop := self._project.crop(frame)) or (bgr := colour_frame(self._project, frame)) is None:
            return Response(status_code=404)
        zoomed = _ZOOM * crop.from_frame[:2] + [0, 0, (_ZOOM - 1) / 2]
        return _jpeg(np.asarray(cv2.warpAffine(bgr, zoomed, (_ZOOM * CROP_PX,) * 2, flags=cv2.INTER_CUBIC)))

    def set_bookmark(self, bookmark: Bookmark) -> None:
        Folder.at(self._project.folder).write(_BOOKMARK, bookmark.model_dump_json().encode(), durable=False)

    def save_marks(self, asked: Marking, frame: int) -> Revisions:
        def check() -> None:
            is_done = self._editor.marks_of(frame).joints == asked.marks.joints
            asked.require_current(self._marks_revision(frame), lambda _: is_done)

        self._editor.save(frame, asked.marks, asked.insist, check)
        return self._marks_revision(frame)

    def set_crop(self, asked: Click, frame: int) -> Revisions:
        project, now = self._project, self._marks_revision(frame) | self._crop_revision(frame)
        self._solver.require_idle()
        is_done = (
            project.is_located_by_person(frame)
            if asked.earlier is None
            else crop_key(project, frame) == asked.earlier
        )
        if asked.require_current(now, lambda item: is_done and item in self._crop_revision(frame)):
            if asked.earlier is None:
                move_crop(project, frame, asked.pixel)
            else:
                restore_crop(project, frame, asked.earlier)
            self._editor.note_crop(frame)
        return self._crop_revision(frame)

    def set_side(self, asked: Side) -> Revisions:
        self._solver.require_idle()
        asked.require_current(self._side_revision(), lambda _: self._project.info.is_left == asked.is_left)
        self._project.update(is_left=asked.is_left)
        self._editor.reload()
        return self._side_revision()

    def _marks_revision(self, frame: int) -> Revisions:
        return {f"frame {frame}": revision_of(self._editor.marks_of(frame))}

    def _crop_revision(self, frame: int) -> Revisions:
        return {f"the crop of frame {frame}": revision_of(crop_key(self._project, frame))}

    def _side_revision(self) -> Revisions:
        return {"the side": revision_of(self._project.info.is_left)}

    def _solve(self, progress: Progress) -> str:
        """It opens the project for itself, so the editor learns of its work as of another process's."""
        with Project(self._project.folder) as project:
            follow_marks(project, progress)
            with self._lock:
                evidence = Evidence.of(project)
            project.save_solution(solution := solve(evidence, progress))
            return publish(evidence, solution, self._out, progress).headline

    def _alone(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        def locked(*arguments: Any, **parameters: Any) -> Any:
            with self._lock:
                self._editor.refresh()
                return handler(*arguments, **parameters)

        return locked


def _jpeg(picture: Picture) -> Response:
    return Response(cv2.imencode(".jpg", picture)[1].tobytes(), media_type="image/jpeg")
