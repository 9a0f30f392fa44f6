"""Helper processes. Triton either interprets or compiles, and decides which when it is imported."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock


def start_worker(interpret: bool) -> ProcessPoolExecutor:
    """One fresh process, which sees no GPU."""
    worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with mock.patch.dict(os.environ, TRITON_INTERPRET=str(int(interpret)), CUDA_VISIBLE_DEVICES=""):
        # The first task starts the process, which inherits the environment of that moment.
        worker.submit(os.getpid)
    return worker
