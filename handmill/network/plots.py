"""A run's curves and an evaluation's PCK, as PNG."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from handmill.media.own_files import marked
from handmill.network.checkpoint import Point
from handmill.network.evaluation.metrics import CURVES, Tally


def curves_plot(history: Sequence[Point]) -> bytes:
    checks = [(p.step, p.val_error_px, p.val_mean_mesh_error_px) for p in history if p.val_error_px]
    figure, panels = _figure(2 if checks else 1)
    for name in history[0].losses:
        panels[0].plot([each.step for each in history], [each.losses[name] for each in history], label=name)
    panels[0].set(title="Training losses", xlabel="step", yscale="log")
    panels[0].yaxis.set(major_formatter="{x:g}", minor_formatter=LogFormatter())  # mathtext is slow
    if checks:
        steps, errors_px, baselines_px = np.array(checks).T
        panels[1].plot(steps, errors_px, "o-", label="network")
        panels[1].plot(steps, baselines_px, ".--", label="mean mesh")
        panels[1].set(title="Validation", xlabel="step", ylabel="mesh error, view pixels", ylim=(0, None))
    return _png(figure)


def pck_plot(tallies: Mapping[str, Tally]) -> bytes:
    """One line for each named method, in a panel for each curve that the labels allow."""
    shown = [curve for curve in CURVES if any(curve.error in tally for tally in tallies.values())]
    figure, panels = _figure(len(shown))
    for panel, curve in zip(panels, shown, strict=True):
        for name, tally in tallies.items():
            label = f"{name}, AUC {tally.auc(curve):.3f}"
            panel.plot(curve.thresholds, tally.pck(curve), label=label)
        panel.set(title=curve.title, xlabel=f"threshold, {curve.error[-2:]}", ylabel="PCK", ylim=(0, 1))
    return _png(figure)


def _figure(panels: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(4.5 * panels, 3.6), layout="constrained")
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def _png(figure: Figure) -> bytes:
    for panel in figure.axes:
        panel.grid(alpha=0.3)
        panel.legend()
    figure.savefig(png := io.BytesIO(), format="png")
    return marked(png.getvalue())
