"""Semi-automatic annotation: a real sequence, and both tables of Oberweger et al. on a rendered one.

    python benchmarks/annotation.py [--json]
    python benchmarks/annotation.py --only real
    python benchmarks/annotation.py --only rendered --frames 600 --person 0 --held

The rendered motion is a person's of the NYU dataset, whose poses are taken out of the solver's prior. The
solvers were tuned on person 0, and the search for the hand also on person 1's frames after the first 3,000.
What they do for a camera that blurs was tuned on the real sequence, so its figures are not held out.
`mean_error_mm` is that of the rendered dataset's `joints_3d`, with the frames that it would drop kept in.
"""

import logging
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import numpy as np
import pyarrow.dataset
from annotation_real import real_table
from annotation_scene import INTRINSICS, Truth, render_sequence, with_prior
from scipy.stats import spearmanr

from handmill.annotation.crops import follow_marks
from handmill.annotation.depth.similarity import closest_of
from handmill.annotation.editor import Editor
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.lift import lift
from handmill.annotation.inference.propagate import propagate
from handmill.annotation.inference.refine import refine
from handmill.annotation.inference.solve import solve
from handmill.annotation.inference.workers import Workers
from handmill.annotation.prepare import create_project
from handmill.annotation.progress import silent
from handmill.annotation.project import Project, Solution
from handmill.annotation.publish import publish
from handmill.annotation.settings import Recording
from handmill.annotation.terms.appearance import flowed, transferred
from handmill.annotation.terms.marks import MarkTerm
from handmill.fitting.solver.rig import Pose, Rig
from handmill.hand.model import load_model
from handmill.storage.schema import to_numpy
from handmill.threads import one_thread

POSTER_MM = {
    "2D only": 19.98,
    "+ visibility": 6.20,
    "+ depth order": 3.65,
    "closest reference": 11.50,
    "aligned by flow": 11.40,
    "frame optimisation": 5.76,
    "global optimisation": 5.53,
}
Table = dict[str, dict[str, float]]


def scores(joints: np.ndarray, truth: Truth, frames: np.ndarray) -> dict[str, float]:
    errors = np.linalg.norm(joints - truth.joints[frames], axis=-1)
    visible, worst = errors[truth.visible[frames]], np.quantile(errors.mean(axis=1), 0.99)
    return {"mean": errors.mean(), "median": np.median(errors), "visible": visible.mean(), "worst 1%": worst}


def joints_of(rig: Rig, poses: Iterable[Pose]) -> np.ndarray:
    return np.array([rig.joints(pose) for pose in poses])


def reference_table(
    evidence: Evidence, solution: Solution, rig: Rig, truth: Truth
) -> tuple[Table, list[Pose]]:
    """As in the poster, each row knows the bone lengths: here those that the full solve has learnt."""
    frames, crops = evidence.frames[evidence.references], [evidence.crop(row) for row in evidence.marks]
    table = {}
    for name, given in (
        ("2D only", (False, False)),
        ("+ visibility", (True, False)),
        ("+ depth order", (True, True)),
    ):
        marks = (
            MarkTerm(truth.marks(frame, *given), crop) for frame, crop in zip(frames, crops, strict=True)
        )
        poses = [lift(rig, crop, each, []).pose for crop, each in zip(crops, marks, strict=True)]
        table[name] = scores(joints_of(rig, poses), truth, frames)
    table["+ surface, time"] = scores(joints_of(rig, solution.poses[evidence.references]), truth, frames)
    return table, poses


def poster_table(evidence: Evidence, rig: Rig, references: list[Pose], truth: Truth) -> Table:
    """The poster's stages, without the fit to the surface."""
    evidence, lifted = (
        replace(evidence, uses_surface=False),
        dict(zip(evidence.marks, references, strict=True)),
    )
    closest, aligned = [], []
    for row, source in enumerate(closest_of(evidence.descriptors, evidence.references, 1)[:, 0]):
        arguments = evidence.crop(source), rig.joints(lifted[source]), evidence.crop(row)
        closest.append(transferred(*arguments))
        aligned.append(flowed(*arguments))
    with Workers(evidence, silent) as workers:
        poses = propagate(workers, rig, lifted)
        stages = closest, aligned, joints_of(rig, poses), joints_of(rig, refine(workers, rig, poses))
    return {
        name: scores(np.array(joints), truth, evidence.frames)
        for name, joints in zip(list(POSTER_MM)[3:], stages, strict=True)
    }


def selection_table(evidence: Evidence, rig: Rig, truth: Truth) -> Table:
    """Coverage against regular sampling: how far each true pose is from its reference's, and the result."""
    table, budget = {}, len(evidence.marks)
    regular = ((np.arange(budget) + 0.5) * len(evidence) / budget).astype(int).tolist()
    for name, rows in ("coverage", list(evidence.marks)), ("regular", regular):
        chosen = replace(evidence, marks={row: truth.marks(evidence.frames[row]) for row in rows})
        closest = truth.joints[evidence.frames[closest_of(evidence.descriptors, chosen.references, 1)[:, 0]]]
        shift = (truth.joints[evidence.frames] - closest).mean(axis=1, keepdims=True)
        table[f"{name}: gap to reference"] = scores(closest + shift, truth, evidence.frames)
    other = solve(chosen)
    table["regular: solved"] = scores(
        joints_of(Rig(rig.model, other.shape), other.poses), truth, other.frames
    )
    return table


def single_frame_ms(project: Project, truth: Truth) -> float:
    """The median wait for the 3D pose, given new marks on a frame that is open in the page."""
    editor, seconds = Editor(project), []
    for frame in project.info.references[:20]:
        editor.show(frame)
        marks, started = truth.marks(frame), time.perf_counter()
        editor.save(frame, marks)
        seconds.append(time.perf_counter() - started)
    return 1000 * float(np.median(seconds))


def measure(folder: Path, person: int, count: int, share: float, held: bool) -> dict:
    truth = render_sequence(harness.data(), person, slice(count), folder / "depth", held)
    started = time.perf_counter()
    create_project(
        folder / "project", [folder / "depth"], Recording(intrinsics=INTRINSICS, unit_mm=1, share=share)
    )
    prepare_s = time.perf_counter() - started
    with Project(folder / "project") as project:
        model = project.model = with_prior(load_model(), without=f"nyu{person}")
        for frame in project.info.references:
            project.save_marks(frame, truth.marks(frame))
        started = time.perf_counter()
        follow_marks(project)
        solution = solve(evidence := Evidence.of(project))
        outcome = publish(
            evidence, replace(solution, outcomes=np.ones_like(solution.outcomes)), str(folder / "out")
        )
        solve_s = time.perf_counter() - started

        samples = pyarrow.dataset.dataset(folder / "out/samples").to_table(["frame_index", "joints_3d"])
        written = scores(1000 * to_numpy(samples, "joints_3d"), truth, to_numpy(samples, "frame_index"))
        trusted = samples.filter(np.isin(to_numpy(samples, "frame_index"), solution.frames[solution.fits]))
        kept = scores(1000 * to_numpy(trusted, "joints_3d"), truth, to_numpy(trusted, "frame_index"))
        skeleton = joints_of(rig := Rig(model, solution.shape), solution.poses)
        errors = np.linalg.norm(skeleton - truth.joints[solution.frames], axis=-1).mean(axis=1)
        references, poses = reference_table(evidence, solution, rig, truth)
        solved = scores(skeleton, truth, solution.frames)
        project.save_solution(solution)
        return {
            "mean_error_mm": written["mean"],
            "annotated_share": len(evidence.marks) / len(truth.joints),
            "frames": len(truth.joints),
            "frames_scored": outcome.kept,
            "frames_distrusted": int((~solution.fits).sum()),
            "frames_over_10_mm": int((errors > 10).sum()),
            "trusted_frames_over_10_mm": int((errors[solution.fits] > 10).sum()),
            "uncertainty_rank_correlation": spearmanr(errors, solution.uncertainty_mm)[0],
            "prepare_s": prepare_s,
            "solve_and_write_s": solve_s,
            "single_frame_ms": single_frame_ms(project, truth),
            "reference_frames": references,
            "all_frames": poster_table(evidence, rig, poses, truth)
            | {"+ surface: skeleton": solved, "dataset's joints_3d": written, "of the trusted frames": kept},
            "selection": selection_table(evidence, rig, truth) | {"coverage: solved": solved},
        }


def show(result: dict) -> None:
    print(
        "The sequence is rendered from NYU motion and is not the poster's, so its figures are only a guide."
    )
    tables = {title: rows for title, rows in result.items() if isinstance(rows, dict)}
    harness.show("", {name: {"value": value} for name, value in result.items() if name not in tables})
    for title, rows in tables.items():
        posters = {name: {"poster": error_mm} for name, error_mm in POSTER_MM.items()}
        harness.show(f"{title}, mm", {name: row | posters.get(name, {}) for name, row in rows.items()})


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--frames", type=int, default=3000)
    parser.add_argument("--person", type=int, choices=(0, 1), default=1)
    parser.add_argument("--share", type=float, default=0.1, help="of the frames to annotate, at most")
    parser.add_argument("--held", action="store_true", help="put an object in the rendered hand")
    parser.add_argument("--only", choices=("real", "rendered"))
    options, result = parser.parse_args(), {}
    logging.getLogger("handmill").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder, one_thread():
        if options.only != "real":
            show(result := measure(Path(folder), options.person, options.frames, options.share, options.held))
        if options.only != "rendered":
            result["real"] = real_table(Path(folder, "real"))
            harness.show("A real hand on a table", result["real"])
    harness.finish(options, result)


if __name__ == "__main__":
    main()
