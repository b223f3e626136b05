"""eUDRL with a neural network for a policy."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl._ops.arrays import einsum, ratio, rows, total
from jaxudrl._ops.counting import segment_counter
from jaxudrl._ops.draws import draw, thresholds
from jaxudrl._ops.keys import fold_in, uniform
from jaxudrl.algorithm import MAX_STEPS, Algorithm, Metrics
from jaxudrl.commands import model_of, only_available
from jaxudrl.eudrl.returns import Task, view_of
from jaxudrl.eudrl.segments import selection
from jaxudrl.eudrl.update import checked_behaviour, mixed, pooled
from jaxudrl.mdp import Table

if TYPE_CHECKING:
    import optax

Params = Any
Network = tuple[Callable[[Array, Array], Params], Callable[[Params, Array], Array]]


class NeuralState(NamedTuple):
    """The state of `neural`."""

    policy: Array  # [H, G, S, A]: the network's output everywhere, with epsilon mixed in.
    params: Params
    optimizer: Any
    memory: Array  # [replay, H or 1, G, S, A]: the latest iterations' segment counts, newest first.
    loss: Array


def mlp(actions: int, hidden: Sequence[int] = (32,)) -> Network:
    """The default `(init, apply)` pair: tanh layers, and a last layer that starts at the uniform policy.

    Args:
        actions: the number of logits.
        hidden: the width of each hidden layer.
    """
    widths = [checks.whole("A hidden width", width) for width in hidden]

    def init(key: Array, inputs: Array) -> Params:
        layers = []
        for number, shape in enumerate(pairwise([inputs.shape[-1], *widths, actions])):
            # The first layer sums three one-hot rows, however wide it is.
            limit = 0 if number == len(widths) else (3 / (shape[0] if number else 3)) ** 0.5
            matrix = limit * (2 * uniform(fold_in(key, number), shape, inputs.dtype) - 1)
            layers.append((matrix, jnp.zeros(shape[1], inputs.dtype)))
        return layers

    def apply(params: Params, inputs: Array) -> Array:
        for number, (matrix, bias) in enumerate(params):
            inputs = einsum("ni,io->no", jnp.tanh(inputs) if number else inputs, matrix) + bias
        return inputs

    return init, apply


def neural(
    task: Task,
    batch_size: int,
    learning_rate: Real | None = None,
    *,
    network: Network | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    updates: int = 50,
    minibatch: int = 256,
    replay: int = 1,
    segments: str = "all",
    epsilon: Real = 0.0,
    horizon_free: bool = False,
    behaviour: Table | str | None = None,
) -> Algorithm:
    """eUDRL with a network that minimises the cross-entropy on relabelled segments.

    This is the iteration of Štrupl et al. (2022, section 2) with function approximation. With W the
    count of segments as in `sampled`, each iteration takes `updates` optimiser steps on

        loss = -(sum of W(l, g, s, a) * log network(a | s, l, g)) / (sum of W)

    Args:
        task: as in `exact`.
        batch_size: trajectories per iteration.
        learning_rate: Adam's, 0.01 by default.
        network: `init(key, inputs) -> params` and `apply(params, inputs) -> [N, A]` logits, as in
            Flax. The inputs are `[N, H + G + S]`, three one-hot codes. Default: `mlp(A)`.
            The logits of unavailable actions are ignored.
        optimizer: any optax optimiser, in place of Adam.
        updates: optimiser steps per iteration.
        minibatch: the `(length, goal, state)` inputs drawn per update. If there are no more than
            this in all, every update uses the whole data.
        replay: how many of the latest iterations' segments are trained on.
        segments: as in `exact`.
        epsilon: as in `exact`.
        horizon_free: as in `exact`. The horizon's code is then the same for all inputs.
        behaviour: as in `sampled`.

    Returns:
        An algorithm whose state has `policy` and `params`. Its metrics are those of `exact`, computed
        exactly from the network's whole table, and `loss`, the cross-entropy at the last update.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        state, metrics = ju.run(ju.eudrl.neural(task, batch_size=10_000), jax.random.key(0), steps=3)
        assert abs(metrics["objective"][-1] - 0.52) < 0.01
        ```
    """
    import optax

    view = view_of(task)
    H, G, S, A = task.policy_shape
    fixed = None if behaviour is None else checked_behaviour(task, behaviour)
    if optimizer is not None and learning_rate is not None:
        raise ValueError("Give learning_rate or optimizer, not both: an optimiser has its own rate.")
    rate = checks.real("learning_rate", 0.01 if learning_rate is None else learning_rate)
    descent = optax.with_extra_args_support(optax.adam(rate) if optimizer is None else optimizer)
    updates, minibatch = checks.whole("updates", updates), checks.whole("minibatch", minibatch)
    epsilon, dtype = checks.real("epsilon", epsilon, 0, 1), task.mdp.dtype
    horizon_free, valid = checks.flag("horizon_free", horizon_free), checks.validity(task, rate, epsilon, fixed)
    table_shape = (1 if horizon_free else H, G, S)
    size = int(np.prod(table_shape))
    checks.size("The replay memory", (checks.whole("replay", replay), *table_shape, A))
    checks.size("The network's inputs", (size, H + G + S))
    (init_params, apply), available = network or mlp(A), task.mdp.available
    model = model_of(view.extension)
    count = segment_counter(model, view.extension.mdp.initial, view.extension.commands, batch_size, selection(segments))
    judge = view.judge(model)

    def encode(index: Array) -> Array:
        parts = zip((index // (G * S), index // S % G, index % S), (H, G, S), strict=True)
        return jnp.concatenate([jax.nn.one_hot(part, width, dtype=dtype) for part, width in parts], -1)

    def log_policy(params: Params, index: Array) -> Array:
        logits = apply(params, encode(index))
        checks.shape("The network's output", logits, NA=(len(index), A))
        if available is None:
            return jax.nn.log_softmax(logits.astype(dtype))
        # Zero, not -inf, for an action that does not exist: its target is zero too, and their product must be.
        exists = rows(jnp.asarray(available), index % S)
        return jnp.where(exists, jax.nn.log_softmax(jnp.where(exists, logits.astype(dtype), -jnp.inf)), 0)

    def policy_of(params: Params) -> Array:
        table = only_available(jnp.exp(log_policy(params, jnp.arange(size))).reshape(*table_shape, A), available)
        return jnp.broadcast_to(checks.voided(mixed(table, epsilon, available), valid), task.policy_shape)

    def init(key: Array) -> NeuralState:
        params = init_params(key, encode(jnp.arange(1)))
        memory = jnp.zeros((replay, *table_shape, A), jnp.int32)
        return NeuralState(policy_of(params), params, descent.init(params), memory, jnp.log(jnp.asarray(A, dtype)))

    def step(key: Array, state: NeuralState) -> NeuralState:
        playing = view.lift(state.policy if fixed is None else fixed)
        newest = pooled(view.pool(count(fold_in(key, 0), playing)), horizon_free)
        memory = jnp.concatenate([newest[None], state.memory[:-1]])
        examples = _examples(total(memory.astype(dtype)).reshape(size, A), minibatch)

        def update(carry: tuple[Params, Any], number: Array) -> tuple[tuple[Params, Any], Array]:
            params, optimizer_state = carry
            index, targets = examples(fold_in(key, number))

            def cross_entropy(params: Params) -> Array:
                return -(targets * log_policy(params, index)).sum()

            loss, gradient = jax.value_and_grad(cross_entropy)(params)
            change, optimizer_state = descent.update(
                gradient, optimizer_state, params, value=loss, grad=gradient, value_fn=cross_entropy
            )
            return (optax.apply_updates(params, change), optimizer_state), loss

        (params, optimizer_state), losses = lax.scan(
            update, (state.params, state.optimizer), jnp.arange(1, updates + 1)
        )
        return NeuralState(policy_of(params), params, optimizer_state, memory, losses[-1])

    def metrics(state: NeuralState) -> Metrics:
        return judge(state.policy) | {"loss": checks.voided(state.loss, valid)}

    checks.whole("The segments per iteration", batch_size * H * (H + 1) // 2 if horizon_free else 1)
    return Algorithm(init, step, metrics, MAX_STEPS // updates)


def _examples(counts: Array, minibatch: int) -> Callable[[Array], tuple[Array, Array]]:
    """A function from a key to rows of the `[N, A]` counts, and targets that sum to one in all."""
    shares = ratio(counts, counts.sum())
    if len(counts) <= minibatch:
        return lambda _: (jnp.arange(len(counts)), shares)
    mass = total(shares, 1)
    table, targets = thresholds(mass), ratio(shares, mass[:, None]) / minibatch

    def sample(key: Array) -> tuple[Array, Array]:
        index = draw(table, 0, uniform(key, (minibatch,), counts.dtype))
        return index, rows(targets, index)

    return sample
