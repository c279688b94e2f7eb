"""The names under which Numba keeps compiled kernels from one process to the next."""

import hashlib
from collections.abc import Callable
from pathlib import Path


def cache_name(solve: Callable) -> str:
    """Numba watches only the file of the function that it compiles. This name follows all kernels' files."""
    sources = b"".join(source.read_bytes() for source in sorted(Path(__file__).parent.glob("*.py")))
    return f"{solve.__name__}_{hashlib.sha256(sources).hexdigest()[:16]}"
