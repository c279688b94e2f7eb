"""Whether a solver can run on a device. For the CPU this loads no library."""

import re

from handmill.devices import torch_device
from handmill.errors import UsageError
from handmill.settings import DEVICE_PATTERN


def check_device(solver: str, device: str) -> None:
    if not re.fullmatch(DEVICE_PATTERN, device):
        raise UsageError(f"the solvers run on 'cpu', 'cuda' or 'cuda:N', not on {device!r}")
    if device != "cpu" and solver == "fast":
        from handmill.fitting.kernels.gpu import find_gpu

        find_gpu(device)
    elif device != "cpu":
        torch_device(device)
