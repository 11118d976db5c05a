"""Measured in a new process, whose heap has no room left over from other tests."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import psutil
import torch

from tabkiln.model.layers import use_one_thread_a_call
from tabkiln.model.network import Scaling
from tabkiln.specs import Params
from tabkiln.training.recipes import settle
from tabkiln.training.scaling import fit_scaling
from tabkiln.training.stack import Stack, first_state

from .tables import examples_for


def growth_from_validating(rows):
    use_one_thread_a_call()
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(1000, 50)))
    examples = examples_for(frame.with_columns(y=pl.first() > 0))
    trial = settle(Params(hidden=[128, 128]), examples, 1)
    scaling = fit_scaling(examples, np.arange(1000), trial.architecture)
    weights = trial.first_weights(torch.Generator()).repeat(3, 1)
    stack = Stack(examples, [trial] * 3, Scaling.join([scaling] * 3), first_state(weights))
    np.empty(30 << 20, np.uint8)  # as a lane does, after which glibc keeps what is freed
    before = psutil.Process().memory_info().rss
    with torch.inference_mode():
        stack.evaluate(stack.network, torch.arange(rows).repeat(3, 1) % 1000)
    return psutil.Process().memory_info().rss - before


def test_validating_many_rows_reuses_the_memory_of_each_chunk():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(growth_from_validating, 100_000).result() < 100e6
