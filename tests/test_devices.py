"""The GPU's code path. Only the last test needs a GPU; the others check what can be without one."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tabkiln.errors import ConfigurationError
from tabkiln.model import stored
from tabkiln.training.graphs import GraphedStack
from tabkiln.training.stack import Stack

from .stacks import stack_of
from .tables import as_table, blobs, examples_for, fit, mixed

HAS_GPU = torch.cuda.is_available()
CASES = [
    (mixed(), {"hidden": [8], "gradient_clip": 1.0}),
    (blobs(), {"recipe": "plain", "hidden": [8], "activation": "tanh", "degree": 2}),
    (blobs(), {"recipe": "plain", "family": "linear", "optimizer": "sgd"}),
]


def build(kind, frame, params, device):
    candidates = [params | {"learning_rate": rate} for rate in (0.01, 0.03)]
    return stack_of(examples_for(frame), candidates, [np.arange(150)] * 2, kind, device)


class Kernels(TorchDispatchMode):
    """Lists the operations that torch is asked for, with their shapes and constants."""

    def __init__(self):
        super().__init__()
        self.calls, self.devices = [], set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        leaves = tree_leaves((arguments, options))
        self.devices |= {leaf.device.type for leaf in leaves if torch.is_tensor(leaf)}
        self.calls.append((operation, [getattr(leaf, "shape", leaf) for leaf in leaves]))
        # These work in place, and have no version for tensors without data.
        return None if "_fused_" in str(operation) else operation(*arguments, **options or {})


class Rerun(GraphedStack):
    """Runs the step again on its fixed inputs, where a GPU would replay it."""

    def capture(self, step):
        return step


@pytest.mark.parametrize(("frame", "params"), CASES)
def test_steps_through_fixed_inputs_match_ordinary_steps(frame, params):
    stacks = [build(kind, frame, params, "cpu") for kind in (Stack, Rerun)]
    for done, rows in enumerate(torch.arange(150).repeat(2, 1).split([16, 16, 18] * 3, dim=1)):
        for stack in stacks:
            stack.step(rows, done, 400, measure=done == 4)
    torch.testing.assert_close(*(stack.to_serve().weights for stack in stacks))
    torch.testing.assert_close(*(stack.loss_sums for stack in stacks))


@pytest.mark.parametrize(("frame", "params"), CASES)
def test_a_step_stays_on_its_device_and_launches_the_same_kernels_each_time(frame, params):
    # Tensors on the meta device have no data, so reading one back would raise, as in a capture.
    stack, rows = build(Rerun, frame, params, "meta"), torch.arange(32).view(2, 16).to("meta")
    runs = []
    for done in (0, 1, 300):
        with Kernels() as kernels:
            stack.step(rows, done, 400)
        runs.append([call for call in kernels.calls if call[0] != torch.ops.aten.fill_.Scalar])
        assert kernels.devices == {"meta"}
    assert len(runs[1]) > 20
    assert runs[1] == runs[2]


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_with_no_gpu_auto_trains_on_the_cpu_and_cuda_says_why_it_cannot():
    assert fit(blobs(), device="auto")[1].cv.mean < 0.1
    with pytest.raises(ConfigurationError, match="TABKILN_DEVICE"):
        fit(blobs(), device="cuda")


@pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
@pytest.mark.parametrize(("frame", "params"), [*CASES, (mixed(), {"dropout": 0.1})])
def test_a_model_trained_on_a_gpu_matches_and_serves_on_the_cpu(frame, params):
    expected = fit(frame, params=params)[1].cv.mean
    model, report, _ = fit(frame, params=params, device="cuda")
    assert report.cv.mean == pytest.approx(expected, rel=0.2)
    assert len(stored.load(stored.dump(model)).predict(as_table(frame)).values) == len(frame)
