"""The same step on a GPU, captured as a CUDA graph so that Python launches it with one call."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from tabkiln.training.stack import Clock, Stack


class GraphedStack(Stack):
    """A graph reads fixed addresses, so each step's rows and clock are copied into them."""

    chunk_rows = 2048

    @cached_property
    def _clock(self) -> tuple[Tensor, ...]:
        return tuple(self.loss_sums.new_zeros(()) for _ in Clock._fields)

    @cached_property
    def _graphs(self) -> dict[int, tuple[Tensor, Callable[[], None]]]:
        """By the number of rows, since an epoch's last batch can be short."""
        return {}

    def learn(self, rows: Tensor, clock: Clock, measure: bool) -> Tensor | None:
        for slot, value in zip(self._clock, clock, strict=True):
            slot.fill_(value)
        if not measure and rows.shape[1] in self._graphs:
            fixed_rows, replay = self._graphs[rows.shape[1]]
            fixed_rows.copy_(rows)
            replay()
            return None
        # A real step comes first, because the libraries cannot set themselves up during a capture.
        learn, fixed_clock = super().learn, Clock(*self._clock)
        fixed_rows = rows.clone(memory_format=torch.contiguous_format)
        norms = learn(fixed_rows, fixed_clock, measure)
        if rows.shape[1] not in self._graphs:
            replay = self.capture(lambda: learn(fixed_rows, fixed_clock, False))
            self._graphs[rows.shape[1]] = fixed_rows, replay
        return norms

    def capture(self, step: Callable[[], object]) -> Callable[[], None]:
        """Record the step's kernels without running them."""
        graph = torch.cuda.CUDAGraph()
        if self.dropout:
            graph.register_generator_state(self.dropout.random)
        with torch.cuda.graph(graph):
            step()
        return graph.replay
