"""Keeping torch's own threads off the cores, where ours fill them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from handmill.threads import one_thread


@contextmanager
def one_torch_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with one_thread():
            yield
    finally:
        torch.set_num_threads(threads)
