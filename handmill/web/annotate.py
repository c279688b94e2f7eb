"""What the annotation page asks of the server."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
from pydantic import BaseModel
from starlette.responses import Response
from starlette.routing import Route

from handmill.annotation.depth.crop import CROP_PX
from handmill.annotation.depth.pictures import crop_picture, frame_picture
from handmill.annotation.editor import Editor, Lifted
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.solve import solve
from handmill.annotation.project import Project
from handmill.annotation.publish import check_destination, publish
from handmill.annotation.terms.marks import Coordinate, Marks
from handmill.errors import UsageError
from handmill.hand.arrays import Picture
from handmill.web.server import route

PAGE = "annotate.html"
_ZOOM = 5
log = logging.getLogger(__name__)


class Click(BaseModel):
    """In the frame's pixels. Without one, the frame shows no hand."""

    pixel: tuple[Coordinate, Coordinate] | None


class Side(BaseModel):
    is_left: bool


class Nothing(BaseModel):
    pass


@dataclass(frozen=True)
class Solving:
    """A solve that is at `stage`, or has ended with `headline` or `error`."""

    stage: str | None = None
    share: float = 0
    headline: str | None = None
    error: str | None = None


class _ClosedError(Exception):
    """The server is stopping."""


class Annotator:
    """Solves in the background. Leaving its `with` block abandons a solve, which loses no marks."""

    def __init__(self, project: Project, out: str = "") -> None:
        self._project, self._out = project, check_destination(project, out)
        self._editor, self._lock = Editor(project), threading.Lock()
        self._solving, self._is_closed = Solving(), False
        self._solver: threading.Thread | None = None

    def __enter__(self) -> "Annotator":
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        if self._solver:
            self._solver.join()

    def routes(self) -> list[Route]:
        alone, frame = self._alone, "/api/frames/{frame:int}"
        return [
            route("/api/project", self.project),
            route("/api/status", alone(self.status)),
            route("/api/side", alone(self.set_side), Side),
            route("/api/solve", alone(self.start_solving), Nothing),
            route("/api/solving", lambda: self._solving),
            route(frame, alone(self.frame)),
            route(f"{frame}/crop.jpg", self.crop_picture),
            route(f"{frame}/whole.jpg", lambda frame: _jpeg(frame_picture(self._project.depth(frame)))),
            route(f"{frame}/try", alone(lambda marks, frame: self._editor.try_marks(frame, marks)), Marks),
            route(f"{frame}/marks", alone(lambda marks, frame: self._editor.save(frame, marks)), Marks),
            route(f"{frame}/confirm", alone(self.confirm), Nothing),
            route(
                f"{frame}/hand", alone(lambda click, frame: self._editor.relocate(frame, click.pixel)), Click
            ),
        ]

    def project(self) -> dict[str, Any]:
        facts = self._project.info.model_dump(include={"title", "frames", "width", "height", "references"})
        return facts | {"faces": self._project.model.faces, "crop_px": CROP_PX, "out": self._out}

    def status(self) -> dict[str, Any]:
        editor, solution = self._editor, self._editor.solution
        return {
            "is_left": self._project.info.is_left,
            "with_hand": editor.frames,
            "confirmed": editor.confirmed,
            "drafts": editor.drafts,
            "next": editor.next_frame(),
            "solved": solution
            and {"frames": solution.frames, "uncertainty_mm": solution.uncertainty_mm.round(1)},
        }

    def frame(self, frame: int) -> dict[str, Any] | None:
        crop = self._project.crop(frame)
        return {"crop_from_frame": crop.from_frame, "hand": self._editor.show(frame)} if crop else None

    def crop_picture(self, frame: int) -> Response:
        crop = self._project.crop(frame)
        return _jpeg(crop_picture(crop, _ZOOM)) if crop else Response(status_code=404)

    def confirm(self, _: Nothing, frame: int) -> Lifted:
        return self._editor.confirm(frame)

    def set_side(self, side: Side) -> None:
        self._require_idle()
        self._project.update(is_left=side.is_left)
        self._editor.reload()

    def start_solving(self, _: Nothing) -> None:
        self._require_idle()
        self._solver = threading.Thread(target=self._solve, args=(Evidence.of(self._project),), daemon=True)
        self._solving = Solving("Starting")
        self._solver.start()

    def _solve(self, evidence: Evidence) -> None:
        try:
            solution = solve(evidence, self._report)
            with self._lock:
                self._project.save_solution(solution)
                self._editor.reload()
            self._solving = Solving(headline=publish(evidence, solution, self._out, self._report).headline)
        except _ClosedError:
            pass
        except Exception as error:
            log.error("Solving failed: %s", error, exc_info=not isinstance(error, UsageError | OSError))
            self._solving = Solving(error=f"Solving failed: {error}")

    def _report(self, stage: str, share: float) -> None:
        if self._is_closed:
            raise _ClosedError
        self._solving = Solving(stage, share)

    def _require_idle(self) -> None:
        if self._solving.stage:
            raise UsageError("Wait until the present solve has ended.")

    def _alone(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        def locked(*arguments: Any, **parameters: Any) -> Any:
            with self._lock:
                return handler(*arguments, **parameters)

        return locked


def _jpeg(picture: Picture) -> Response:
    return Response(cv2.imencode(".jpg", picture)[1].tobytes(), media_type="image/jpeg")
