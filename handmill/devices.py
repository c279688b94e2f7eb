"""What a device's name stands for. Importing this loads no torch."""

from typing import TYPE_CHECKING

from handmill.errors import UsageError

if TYPE_CHECKING:
    import torch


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
