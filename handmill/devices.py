"""What a device's name stands for. Importing this loads no torch."""

from typing import TYPE_CHECKING

from handmill.errors import UsageError

if TYPE_CHECKING:
    import torch

MOST_PARTS_A_GPU = 16
_GPU_PARTS_A_CORE = 4


def parts_at_once(name: str, cores: int) -> int:
    """How many parts of videos, or photos, one process should detect side by side.

    With a GPU a part mostly waits for its batch, and brings one or two crops to it. Sixteen fill one batch
    while another runs; more would only hold frames and queue for the interpreter's lock.
    """
    return cores if name == "cpu" else min(_GPU_PARTS_A_CORE * cores, MOST_PARTS_A_GPU)


def gpu_index(name: str) -> int:
    """The N of "cuda:N", or else 0."""
    return int(name.partition(":")[2] or 0)


def torch_device(name: str, offset: int = 0) -> "torch.device":
    """The device of that name, or for a further process the GPU that many after it."""
    import torch

    if name == "cpu":
        return torch.device(name)
    if (index := gpu_index(name) + offset) >= torch.cuda.device_count():
        raise UsageError(f"there is no GPU cuda:{index}; torch sees {torch.cuda.device_count()}")
    return torch.device("cuda", index)
