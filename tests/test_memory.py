"""Measured in a new process, whose heap has no room left over from other tests."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import psutil
import torch

from tabkiln.model.layers import use_one_thread_a_call

from .stacks import stack_of
from .tables import examples_for


def growth_from_validating(rows):
    use_one_thread_a_call()
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(1000, 50)))
    examples = examples_for(frame.with_columns(y=pl.first() > 0))
    stack = stack_of(examples, [{"hidden": [128, 128]}] * 3, [np.arange(1000)] * 3)
    np.empty(30 << 20, np.uint8)  # as a lane does, after which glibc keeps what is freed
    before = psutil.Process().memory_info().rss
    with torch.inference_mode():
        stack.evaluate(stack.network, torch.arange(rows).repeat(3, 1) % 1000)
    return psutil.Process().memory_info().rss - before


def test_validating_many_rows_reuses_the_memory_of_each_chunk():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(growth_from_validating, 100_000).result() < 100e6
