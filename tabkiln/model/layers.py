"""The layers of a stacked network, each with its derivative beside it.

Every tensor is (members, features, rows). With rows last, a softmax over two classes or a wave of
one number is still a long vectorised loop. The derivatives are written out because autograd can
neither use the product below nor write into one flat buffer; tests hold them to autograd's.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from tabkiln.specs import Activation

aten = torch.ops.aten
Parameters = Mapping[str, Tensor]

# torch's loops take this many numbers at a time, and round a shorter tail differently. Keeping
# tails out makes a member's result the same to the last bit, whoever shares its stack.
VECTOR_LENGTH = 32


@dataclass
class Tape:
    """Collects the backward steps of one forward pass. Prediction runs without one."""

    gradients: Parameters
    steps: list[Callable[[Tensor], Tensor]] = field(default_factory=list)

    def backward(self, gradient: Tensor) -> None:
        """Fill `gradients`, given the gradient of the loss at the output."""
        while self.steps:
            gradient = self.steps.pop()(gradient)


def use_one_thread_a_call() -> None:
    """For a process that runs stacks or requests side by side, on threads of its own."""
    torch.set_num_threads(1)
    threadpool_limits(1)


def product(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """A batched matrix product. NumPy's BLAS is up to twice as fast as torch's on AMD."""
    if a.shape[-1] == 1:  # an outer product, which BLAS is slow at
        return torch.mul(a, b, out=out)
    if not a.is_cpu:
        return a @ b if out is None else out.copy_(a @ b)
    if out is None:
        return torch.from_numpy(np.matmul(a.numpy(), b.numpy()))
    np.matmul(a.numpy(), b.numpy(), out=out.numpy())
    return out


def _apply(name: Literal["cos", "sin", "tanh"], x: Tensor, out: Tensor) -> Tensor:
    """NumPy's versions of these are several times as fast as torch's on AMD."""
    if x.is_cpu:
        getattr(np, name)(x.numpy(), out=out.numpy())
    else:
        getattr(torch, name)(x, out=out)
    return out


def dense(x: Tensor, parameters: Parameters, name: str, tape: Tape | None) -> Tensor:
    weight = parameters[f"{name}.weight"]
    if tape:
        is_first = not tape.steps

        def backward(gradient: Tensor) -> Tensor:
            product(gradient, x.mT, out=tape.gradients[f"{name}.weight"])
            torch.sum(gradient, -1, keepdim=True, out=tape.gradients[f"{name}.bias"])
            return gradient if is_first else product(weight.mT, gradient)

        tape.steps.append(backward)
    return product(weight, x).add_(parameters[f"{name}.bias"])


# Each is (function, derivative). The derivative overwrites the gradient g, and is given the
# function's input x: which for all but SiLU has been overwritten by the output.
_ACTIVATIONS: dict[Activation, tuple[Callable[[Tensor], Tensor], Callable[..., Tensor]]] = {
    "relu": (torch.relu_, lambda g, x: aten.threshold_backward.grad_input(g, x, 0, grad_input=g)),
    "tanh": (
        lambda x: _apply("tanh", x, x),
        lambda g, x: aten.tanh_backward.grad_input(g, x, grad_input=g),
    ),
    "sigmoid": (torch.sigmoid_, lambda g, x: aten.sigmoid_backward.grad_input(g, x, grad_input=g)),
    "silu": (
        torch.nn.functional.silu,
        lambda g, x: aten.silu_backward.grad_input(g, x, grad_input=g),
    ),
}


def activate(x: Tensor, activation: Activation, tape: Tape | None) -> Tensor:
    function, derivative = _ACTIVATIONS[activation]
    # Exponentials that would leave a tail are taken a member at a time.
    apart = x.is_cpu and activation in ("sigmoid", "silu") and x[0].numel() % VECTOR_LENGTH
    if tape:

        def backward(gradient: Tensor) -> Tensor:
            for pair in zip(gradient, x, strict=True) if apart else [(gradient, x)]:
                derivative(*pair)
            return gradient

        tape.steps.append(backward)
    return torch.stack([function(member) for member in x]) if apart else function(x)


def multiply(x: Tensor, mask: Tensor, tape: Tape | None) -> Tensor:
    if tape:
        tape.steps.append(lambda gradient: gradient.mul_(mask))
    return x * mask


def rescale(x: Tensor, parameters: Parameters, name: str, tape: Tape | None) -> Tensor:
    """A learned factor for each feature, which lets the network turn a useless one down."""
    factor = parameters[name]
    if tape:

        def backward(gradient: Tensor) -> Tensor:
            torch.sum(gradient * x, -1, keepdim=True, out=tape.gradients[name])
            return gradient.mul_(factor)

        tape.steps.append(backward)
    return x * factor


def waves(x: Tensor, parameters: Parameters, name: str, tape: Tape | None) -> Tensor:
    """Learned cosines of each number, mixed down to a few features that can bend sharply."""
    x = x.unsqueeze(2)  # (members, numbers, 1, rows)
    angles = (parameters[f"{name}.frequency"] * (math.tau * x)).add_(parameters[f"{name}.phase"])
    if tape:

        def backward(gradient: Tensor) -> Tensor:
            gradient = gradient.mul_(_apply("sin", angles, angles))
            product(gradient, x.mT * -math.tau, out=tape.gradients[f"{name}.frequency"])
            torch.neg(gradient.sum(-1, keepdim=True), out=tape.gradients[f"{name}.phase"])
            return gradient

        tape.steps.append(backward)
    mixed = dense(_apply("cos", angles, torch.empty_like(angles)), parameters, f"{name}.mix", tape)
    if tape:
        tape.steps.append(lambda gradient: gradient.unflatten(1, mixed.shape[1:3]))
    return mixed.flatten(1, 2)


def lookup(slots: Tensor, parameters: Parameters, name: str, tape: Tape | None) -> Tensor:
    """A learned vector for each level of each category; `slots` is (members, categories, rows)."""
    table = parameters[name]  # (members, size, levels)
    members, size, _ = table.shape
    index = slots.flatten(1).unsqueeze(1).expand(members, size, -1)
    if tape:
        tape.steps.append(
            lambda gradient: (
                tape.gradients[name].zero_().scatter_add_(2, index, gradient.reshape(index.shape))
            )
        )
    return table.gather(2, index).view(members, size * slots.shape[1], slots.shape[2])


def concatenate(parts: list[tuple[Tensor, Tape | None]], tape: Tape | None) -> Tensor:
    """Join branches, each with the tape that recorded it, or None if it has nothing to learn."""
    if tape and any(branch for _, branch in parts):

        def backward(gradient: Tensor) -> Tensor:
            pieces = gradient.split_with_sizes([x.shape[1] for x, _ in parts], dim=1)
            for piece, (_, branch) in zip(pieces, parts, strict=True):
                if branch:
                    branch.backward(piece)
            return gradient

        tape.steps.append(backward)
    return parts[0][0] if len(parts) == 1 else torch.cat([x for x, _ in parts], dim=1)
