"""handmill fit."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from handmill.cli.options import given
from handmill.settings import Computing, Fitting


class Options(Computing, Fitting):
    pass


def fit(
    source: Path, /, *, out: Path, options: Annotated[Options | None, Parameter(name="*")] = None
) -> None:
    """Fit meshes to keypoints, with one row out for each row in.

    Args:
        source: An .npz file with keypoints (N,21,2) or joints_3d (N,21,3), is_left, and K or image_size.
        out: The .npz file to write.
    """
    from handmill.fitting.files import fit_file

    chosen = Options(**given(options))
    fitted = fit_file(source, out, chosen.solver, chosen.model, chosen.device)
    print(f"Fitted {fitted.valid.sum():,} of {len(fitted.valid):,} hands into {out}")
