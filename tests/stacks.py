"""Untrained stacks, for tests that take the steps themselves."""

import torch

from tabkiln.model.network import CPU, Scaling
from tabkiln.specs import Params
from tabkiln.training.recipes import settle
from tabkiln.training.scaling import fit_scaling
from tabkiln.training.stack import Stack, first_state


def stack_of(examples, candidates, training_rows, kind=Stack, device=CPU):
    trials = [settle(Params(**params), examples, 1) for params in candidates]
    random = torch.Generator().manual_seed(0)
    weights = torch.cat([trial.first_weights(random) for trial in trials]).to(device)
    scalings = [fit_scaling(examples, rows, trials[0].architecture) for rows in training_rows]
    return kind(examples.to(device), trials, Scaling.join(scalings, device), first_state(weights))
