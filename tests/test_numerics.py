"""The stacked step against torch.nn, torch.optim and autograd."""

import copy

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import PolynomialFeatures, RobustScaler, StandardScaler
from torch import nn

from tabkiln.model.layers import Tape
from tabkiln.model.network import Network, Polynomial
from tabkiln.specs import Params
from tabkiln.training.recipes import settle
from tabkiln.training.scaling import fit_scaling
from tabkiln.training.stack import Dropout

from .stacks import stack_of
from .tables import as_table, blobs, curve, examples_for, fit, mixed

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "silu": nn.SiLU}
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


def copy_to_torch(network, member):
    """One member as an ordinary torch network."""
    modules = []
    for depth in range(len(network.architecture.hidden) + 1):
        weight, bias = (network.parameters[f"dense{depth}.{p}"][member] for p in ("weight", "bias"))
        linear = nn.Linear(*reversed(weight.shape))
        linear.load_state_dict({"weight": weight, "bias": bias[:, 0]})
        modules += [linear, ACTIVATIONS[network.architecture.activation]()]
    return nn.Sequential(*modules[:-1])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("hidden", [[], [9, 5]])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_plain_member_matches_a_torch_network_trained_alone(task, hidden, activation, optimizer):
    frame = blobs((0, 1, 2), rows=90) if task == "classification" else curve(rows=90)
    frame = frame.with_columns(w=1 + np.arange(90) % 3)
    examples = examples_for(frame, task=task, weight_column="w")
    shared = {"recipe": "plain", "hidden": hidden, "activation": activation, "optimizer": optimizer}
    own = [
        {"learning_rate": 0.05, "weight_decay": 0.0},
        {"learning_rate": 0.01, "weight_decay": 0.3, "gradient_clip": 0.2},
        {"learning_rate": 1e9, "weight_decay": 0.1},  # which blows up, and must harm no other
    ]
    folds = [np.arange(60), np.arange(30, 90), np.arange(90)]
    stack = stack_of(examples, [shared | each for each in own], folds)
    alone = [copy_to_torch(stack.network, member) for member in (0, 1)]
    untrained = copy.deepcopy(alone)
    random = np.random.default_rng(0)
    batches = [np.stack([random.choice(rows, 7) for rows in folds]) for _ in range(25)]
    with np.errstate(all="ignore"):
        for done, rows in enumerate(batches):
            stack.step(torch.from_numpy(rows), done, len(batches))

    for member, network in enumerate(alone):
        x, y = frame["x", "z"].to_numpy(), frame["y"].to_numpy(writable=True)
        x = torch.tensor(StandardScaler().fit(x[folds[member]]).transform(x)).float()
        standardised = torch.tensor((y - y[folds[member]].mean()) / y[folds[member]].std()).float()
        weights = torch.tensor(frame["w"].to_numpy() / frame["w"].mean()).float()
        params = own[member]
        steps = OPTIMIZERS[optimizer](
            network.parameters(), lr=params["learning_rate"], weight_decay=params["weight_decay"]
        )
        for rows in (batch[member] for batch in batches):
            outputs = network(x[rows])
            if task == "regression":
                losses = (outputs[:, 0] - standardised[rows]) ** 2
            else:
                losses = nn.functional.cross_entropy(
                    outputs, torch.tensor(y[rows]), reduction="none"
                )
            steps.zero_grad()
            (losses * weights[rows]).mean().backward()
            nn.utils.clip_grad_norm_(network.parameters(), params.get("gradient_clip", np.inf))
            steps.step()
        stacked = copy_to_torch(stack.network, member).state_dict()
        torch.testing.assert_close(stacked, network.state_dict(), rtol=1e-4, atol=2e-5)
        assert not torch.allclose(stacked["0.weight"], untrained[member][0].weight, atol=1e-4)


def test_the_tuned_network_and_its_gradients_match_autograd():
    examples = examples_for(mixed())
    architecture = settle(Params(hidden=[6]), examples, 1).architecture
    assert architecture.embedded == {1: 30}
    torch.manual_seed(0)
    weights = torch.randn(1, architecture.size) * 0.3
    scaling = fit_scaling(examples, np.arange(300), architecture)
    batch = examples.batch(torch.arange(50)[None])
    mask, slopes = torch.rand(1, 6, 50), torch.randn(1, 1, 50)
    gradient = torch.zeros_like(weights)
    tape = Tape(architecture.views(gradient))
    network = Network(architecture, weights, scaling)
    outputs = network.forward(batch.numbers, batch.codes, tape, lambda _: mask)
    tape.backward(slopes.clone())

    leaf = weights.clone().requires_grad_()
    p = {name: view[0] for name, view in architecture.views(leaf).items()}
    z = ((batch.numbers[0] - scaling.center[0].T) * scaling.gain[0].T).nan_to_num()
    z = z / (1 + (z / 3) ** 2).sqrt()
    angles = (
        2 * torch.pi * z[:, architecture.embedding.continuous, None] * p["waves.frequency"][..., 0]
    )
    cosines = (angles + p["waves.phase"][..., 0]).cos()
    waves = (
        torch.einsum("rnw,nfw->rnf", cosines, p["waves.mix.weight"]) + p["waves.mix.bias"][..., 0]
    )
    city, shop = batch.codes[0].long().T
    x = torch.cat([z, nn.functional.one_hot(city), waves.flatten(1), p["vectors"].T[shop + 1]], 1)
    x = nn.functional.silu((x * p["scale"].T) @ p["dense0.weight"].T + p["dense0.bias"].T)
    expected = (x * mask[0].T) @ p["dense1.weight"].T + p["dense1.bias"].T
    (expected * slopes[0].T).sum().backward()

    torch.testing.assert_close(outputs[0].T, expected, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(gradient, leaf.grad, rtol=1e-3, atol=1e-4)


def test_dropout_keeps_the_mean_at_each_members_own_rate():
    masks = Dropout([0.0, 0.1, 0.6], torch.empty(0))(torch.empty(3, 400, 500))
    np.testing.assert_allclose(masks.mean((1, 2)), 1, atol=0.01)
    np.testing.assert_allclose((masks == 0).float().mean((1, 2)), [0, 0.1, 0.6], atol=0.005)


def test_dropout_changes_training_and_is_off_in_prediction():
    frame, params = curve(), {"recipe": "plain", "hidden": [16], "epochs": 5}
    model, _, [trial] = fit(frame, refit=True, params=params | {"dropout": 0.5})
    [undropped] = fit(frame, params=params)[2]
    assert trial.curve[-1].train_loss > undropped.curve[-1].train_loss

    x = torch.tensor(StandardScaler().fit_transform(frame["x", "z"].to_numpy())).float()
    standardised = copy_to_torch(model.networks[0], 0)(x).detach()[:, 0].numpy()
    expected = standardised * frame["y"].std(ddof=0) + frame["y"].mean()
    np.testing.assert_allclose(model.predict(as_table(frame)).values, expected, atol=1e-5)


@pytest.mark.parametrize(("recipe", "scaler"), [("plain", StandardScaler), ("tuned", RobustScaler)])
def test_a_validation_row_does_not_move_its_folds_scaling(recipe, scaler):
    x = np.random.default_rng(0).normal(1e9, 3, 102)  # so far from 0 that float32 would lose it
    x[-1] = 1e18
    examples = examples_for(pl.DataFrame({"x": x, "y": np.arange(102) % 2}))
    architecture = settle(Params(recipe=recipe), examples, 1).architecture
    scaling = fit_scaling(examples, np.arange(101), architecture)
    scaled = (examples.numbers[:101] - scaling.center[0]) * scaling.gain[0]
    np.testing.assert_allclose(scaled, scaler().fit_transform(x[:101, None]), atol=1e-5)


@given(st.integers(1, 4), st.integers(1, 5))
def test_polynomial_features_match_scikit_learn(columns, degree):
    x = np.random.default_rng(0).normal(size=(5, columns))
    expected = PolynomialFeatures(degree, include_bias=False).fit_transform(x)
    np.testing.assert_allclose(Polynomial(columns, degree)(torch.tensor(x)), expected)


@pytest.mark.parametrize(
    ("params", "reference"),
    [
        ({"init": "xavier"}, nn.init.xavier_normal_),
        ({"init": "he"}, nn.init.kaiming_normal_),
        ({"init": "normal", "init_scale": 0.5}, lambda weight: nn.init.normal_(weight, std=0.5)),
        ({}, lambda _: nn.Linear(400, 300).weight.detach()),
    ],
)
def test_first_weights_have_torchs_spread(params, reference):
    torch.manual_seed(0)
    trial = settle(Params(recipe="plain", hidden=[400, 300], **params), examples_for(curve()), 1)
    weight = trial.architecture.views(trial.first_weights(torch.Generator()))["dense1.weight"]
    np.testing.assert_allclose(weight.std(), reference(torch.empty(300, 400)).std(), rtol=0.02)


@pytest.mark.parametrize(
    "params",
    [
        {"hidden": [16, 16], "dropout": 0.1},
        {"hidden": [7], "batch_size": 25},
        {"recipe": "plain", "hidden": [5], "activation": "sigmoid", "gradient_clip": 0.5},
        {"recipe": "plain", "hidden": [5], "optimizer": "sgd", "early_stopping": 1},
    ],
)
def test_a_trial_is_the_same_to_the_bit_whoever_shares_its_stack(params):
    params, frame = params | {"epochs": 4}, mixed()
    [alone] = fit(frame, cores=5, params=params | {"weight_decay": 0.1})[2]
    search = {"method": "grid", "space": {"weight_decay": [0.0, 0.3, 0.1]}}
    among = fit(frame, cores=1, params=params, search=search)[2]
    assert among[2].folds == alone.folds
    assert among[1].folds != alone.folds
