"""Takes one stack through its epochs, checking it against the validation rows as it goes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tabkiln.model.network import CPU, Network, Scaling
from tabkiln.tables.table import Floats
from tabkiln.training.examples import Examples, Rows
from tabkiln.training.graphs import GraphedStack
from tabkiln.training.keeping import choices, mean_loss
from tabkiln.training.perceptron import PerceptronStack
from tabkiln.training.readouts import score_unblended
from tabkiln.training.records import Check, Record
from tabkiln.training.stack import Stack, State, first_state
from tabkiln.training.study import Member, Study
from tabkiln.training.trials import Trial

_CHECKS = 25
_CURVE_ROWS = 500
_TRAIN_SCORE_ROWS = 2048
_WEIGHTS, _ORDER, _DROPOUT, _SAMPLE = range(4)  # purposes of randomness

# Called after each step with the share of the stack's steps done. False means "time is up".
Pulse = Callable[[float], bool]


@dataclass(frozen=True)
class Fitted:
    """`tensors` has the `kept` weights and the validation rows' `outputs`, and for a trial that
    has epochs left, what it needs to go on."""

    record: Record
    tensors: State


def fit(
    study: Study,
    members: Sequence[Member],
    earlier: Sequence[Fitted],
    pulse: Pulse,
    on_check: Callable[[list[Record]], None],
) -> list[Fitted]:
    """Train members of one shape: from the start, or from where `earlier` left each of them."""
    run = _Run(study, members, earlier or [_untrained(study, member) for member in members])
    leg = members[0].leg
    for epoch in range(leg.start + 1, leg.stop + 1):
        if all(record.finished for record in run.records):
            break
        is_due = epoch == leg.stop or _is_checked(members[0], epoch)
        if not run.epoch(epoch, is_due, pulse):
            break
        if is_due:
            on_check(run.records)
    return run.finish()


def _is_checked(member: Member, epoch: int) -> bool:
    trial = member.trial
    if trial.early_stopping is not None or trial.family == "perceptron":
        return True
    return epoch * _CHECKS // trial.epochs > (epoch - 1) * _CHECKS // trial.epochs


def _untrained(study: Study, member: Member) -> Fitted:
    trial, fold = member.trial, member.fold
    random = torch.Generator().manual_seed(study.seed_for(_WEIGHTS, trial.stream, fold.number))
    firsts = trial.origin.weights if trial.origin else trial.first_weights(random)
    weights = firsts[fold.number % len(firsts)]
    outputs = torch.full((trial.architecture.outputs, fold.validation_rows), math.nan)
    unset = torch.full_like(weights, math.nan)
    return Fitted(Record(), first_state(weights) | {"kept": unset, "outputs": outputs})


def _stack_kind(study: Study, trial: Trial) -> tuple[type[Stack], Examples]:
    if trial.family == "perceptron":  # a row at a time is no work for a GPU
        return PerceptronStack, study.examples
    return Stack if study.device == CPU else GraphedStack, study.examples_on_device


def _padded(rows: Sequence[Rows], length: int) -> Tensor:
    """(members, length), with a short member's rows begun again."""
    return torch.from_numpy(np.stack([np.resize(each, length) for each in rows]))


class _Run:
    def __init__(self, study: Study, members: Sequence[Member], earlier: Sequence[Fitted]) -> None:
        self.study, self.members = study, members
        self.leg, self.trial, self.fold = members[0].leg, members[0].trial, members[0].fold
        self.records = [each.record.model_copy(deep=True) for each in earlier]
        kind, examples = _stack_kind(study, self.trial)
        self.device = examples.numbers.device
        self.state = {
            name: torch.stack([each.tensors[name] for each in earlier]).to(
                CPU if name == "outputs" else self.device
            )
            for name in earlier[0].tensors
        }
        scalings = [study.scaling(m.fold, m.trial) for m in members]
        trials = [member.trial for member in members]
        self.stack = kind(examples, trials, Scaling.join(scalings, self.device), self.state)
        self.validation = _padded([m.fold.validation for m in members], self.fold.validation_rows)
        may_end_early = self.trial.keeps_best or self.trial.family == "perceptron"
        self.curve_stride = 1 if may_end_early else max(1, self.fold.validation_rows // _CURVE_ROWS)
        self.steps_an_epoch = math.ceil(self.fold.epoch_rows / self.trial.batch_size)
        self.epoch_rows = self.fold.epoch_rows
        if self.trial.is_tuned and self.steps_an_epoch > 1:  # no short, noisy last batch
            self.epoch_rows = self.steps_an_epoch * self.trial.batch_size

    def epoch(self, epoch: int, is_due: bool, pulse: Pulse) -> bool:
        """Train for one epoch, counted from 1. Returns whether there is time for another."""
        if self.stack.dropout:
            self.stack.dropout.random.manual_seed(self.study.seed_for(_DROPOUT, epoch))
        self.stack.loss_sums.zero_()
        total = self.trial.epochs * self.steps_an_epoch
        first = (epoch - 1) * self.steps_an_epoch
        seen, norms, in_time = 0, None, True
        for done, rows in enumerate(self._order(epoch).split(self.trial.batch_size, dim=1), first):
            if done == first and (is_due or done == 0):
                norms = self.stack.step(rows, done, total, measure=True)
            else:
                self.stack.step(rows, done, total)
            seen += rows.shape[1]
            if not (in_time := pulse(self._share_done(done + 1))):
                break
        if is_due or not in_time:
            is_last = epoch == self.leg.stop or not in_time
            self._check(epoch, (self.stack.loss_sums / seen).tolist(), norms, is_last)
        for place, record in enumerate(self.records):
            record.out_of_time = not in_time and not record.finished
            if epoch == 1 and norms is not None:
                record.first_gradient_norms = norms[place].tolist()
        return in_time

    def _share_done(self, steps: int) -> float:
        return (steps / self.steps_an_epoch - self.leg.start) / (self.leg.stop - self.leg.start)

    def _order(self, epoch: int) -> Tensor:
        shuffled = {
            (stream, fold): self.study.random(_ORDER, stream, fold.number, epoch).permutation(
                fold.train
            )
            for stream, fold in {(m.trial.stream, m.fold) for m in self.members}
        }
        order = _padded([shuffled[m.trial.stream, m.fold] for m in self.members], self.epoch_rows)
        return order.to(self.device)

    def _check(
        self, epoch: int, train_losses: list[float], norms: Tensor | None, is_last: bool
    ) -> None:
        # A check that only adds a point to the curve looks at a sample of the rows.
        can_keep = is_last or self.curve_stride == 1
        stride = 1 if can_keep else self.curve_stride
        network = self.stack.to_serve()
        outputs, losses = self.stack.evaluate(network, self.validation[:, ::stride])
        for place, (member, record) in enumerate(zip(self.members, self.records, strict=True)):
            if record.finished:
                continue
            own = self._own(member.fold.validation[::stride], losses[place])
            check = Check(
                epoch=epoch,
                train_loss=train_losses[place],
                validation_loss=mean_loss(*(each[:: self.curve_stride // stride] for each in own)),
                gradient_norms=[] if norms is None else norms[place].tolist(),
            )
            record.checks.append(check)
            keeps_weights, kept_rows = (
                choices(self.trial, record, *own) if can_keep else (False, [])
            )
            if keeps_weights:
                self.state["kept"][place] = network.weights[place]
                record.kept_epoch, record.loss = epoch, mean_loss(*own)
            for rows in kept_rows:
                self.state["outputs"][place, :, rows] = outputs[place, :, rows]
            record.finished = (
                not math.isfinite(check.train_loss)
                or (self.trial.family == "perceptron" and check.train_loss == 0)
                or epoch - record.kept_epoch >= (self.trial.early_stopping or math.inf)
            )

    def _own(self, rows: Rows, losses: Tensor) -> tuple[Floats, Floats]:
        """The losses of a member's rows without the padding, and their weights."""
        return losses[: len(rows)].double().numpy(), self.study.examples.weights.numpy()[rows]

    def finish(self) -> list[Fitted]:
        study, length = self.study, min(self.fold.epoch_rows, _TRAIN_SCORE_ROWS)
        samples = {
            fold: study.random(_SAMPLE, fold.number).permutation(fold.train)[:length]
            for fold in {member.fold for member in self.members}
        }
        rows = [samples[member.fold] for member in self.members]
        kept = Network(self.trial.architecture, self.state["kept"], self.stack.network.scaling)
        outputs, losses = self.stack.evaluate(kept, _padded(rows, length))
        names = ["kept", "outputs"] if self.leg.stop == self.trial.epochs else list(self.state)
        fitted = []
        for place, (member, record) in enumerate(zip(self.members, self.records, strict=True)):
            held_out = self.state["outputs"][place]
            record.score = score_unblended(study, member.fold.validation, held_out)
            record.train_score = score_unblended(study, rows[place], outputs[place])
            record.train_loss = mean_loss(*self._own(rows[place], losses[place]))
            fitted.append(Fitted(record, {name: self.state[name][place] for name in names}))
        return fitted
