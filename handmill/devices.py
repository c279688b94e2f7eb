"""The device that torch computes on."""

import torch

from handmill.errors import UsageError


def torch_device(name: str, offset: int = 0) -> torch.device:
    """The device of that name, or for a further process the GPU that many after it."""
    if (device := torch.device(name)).type == "cpu":
        return device
    if (index := (device.index or 0) + offset) >= torch.cuda.device_count():
        raise UsageError(f"there is no GPU cuda:{index}; torch sees {torch.cuda.device_count()}")
    return torch.device("cuda", index)
