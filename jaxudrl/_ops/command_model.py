"""A command extension laid out for the backward and forward recursions, and the metrics of its policies.

The recursions run on the inner layout, `[time, (A,) S, G]`, where time is `H - h` and goals ride
along. Methods take and give the public layout, `[h - 1, G, S(, A)]`, unless they say otherwise.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops import bellman, optimality
from jaxudrl._ops.arrays import einsum, total
from jaxudrl._ops.kernel import Kernel


def inner_layout(table: Array) -> Array:
    """A public table as the recursions want it."""
    return table[::-1].transpose(0, *range(table.ndim - 1, 0, -1))


public_layout = inner_layout  # The change is its own inverse.


class Optimum(NamedTuple):
    """What the metrics compare a policy with, in the inner layout."""

    values: Array  # [H, S, G]
    suboptimal: Array  # [H, A, S, G]
    reachable: Array  # [H, S, G]


class CommandModel(NamedTuple):
    """A command extension in the inner layout."""

    kernel: Kernel
    by_state: Kernel  # The same, as `optimality` wants it.
    goal_map: Array  # [S]
    start: Array  # [H, S, G]: the joint distribution of the first state and command.

    @staticmethod
    def of(transition: Array, initial: Array, goal_map: Array, commands: Array) -> "CommandModel":
        kernel = Kernel.of(transition)
        return CommandModel(kernel, optimality.by_state(kernel, transition), goal_map, inner_layout(commands * initial))

    def fulfils(self) -> Array:
        """`[S, G]`: one where the state fulfils the goal."""
        return jax.nn.one_hot(self.goal_map, self.start.shape[-1], dtype=self.start.dtype)

    def backward(self, policy: Array | None) -> tuple[Array, Array]:
        """`values_and_q`, all in the inner layout."""
        return bellman.backward(self.kernel, self.fulfils(), len(self.start), policy=policy)

    def values_and_q(self, policy: Array | None) -> tuple[Array, Array]:
        """V and Q of a policy, or the optimal ones without a policy."""
        values, q = self.backward(None if policy is None else inner_layout(policy))
        return public_layout(values), public_layout(q)

    def visits(self, policy: Array) -> Array:
        """The expected number of visits to each `(h, g, s)`."""
        return public_layout(bellman.forward(self.kernel, self.start, inner_layout(policy)))

    def flow_by_goal(self, initial: Array, policy: Array) -> Array:
        """P(state and action at each time | the first command is `(H, g)`), in the inner layout."""
        H, G, S, _ = policy.shape
        entering = jnp.pad(jnp.broadcast_to(initial[None, :, None], (1, S, G)), ((0, H - 1), (0, 0), (0, 0)))
        policy = inner_layout(policy)
        return bellman.forward(self.kernel, entering, policy)[:, None] * policy

    def at_the_end(self, flow: Array, table: Array) -> Array:
        """`[G, X]`: the mean of an `[S, X]` table in the last state, for each first goal of `flow_by_goal`."""
        return einsum("asg,asx->gx", flow[-1], self.kernel.at(len(flow) - 1).expect(table))

    def reachable(self) -> Array:
        """Whether some policy can reach each `(h, g, s)`."""
        return public_layout(bellman.reachable(self.kernel, self.start))

    @partial(jax.jit, static_argnums=1)
    def optimal_actions(self, horizon: int) -> Array:
        """Whether each action is optimal, for the commands of at most this horizon."""
        return public_layout(~optimality.suboptimal(self.by_state, self.goal_map, self.start.shape[-1], horizon))

    def judge(self) -> Callable[[Array], dict[str, Array]]:
        """A function from a policy to its three metrics. The optimum is found here, once."""
        return partial(self.metrics, self.optimum())

    @jax.jit
    def optimum(self) -> Optimum:
        H, _, G = self.start.shape
        suboptimal = optimality.suboptimal(self.by_state, self.goal_map, G, H)
        return Optimum(self.backward(None)[0], suboptimal, bellman.reachable(self.kernel, self.start))

    @jax.jit
    def metrics(self, optimum: Optimum, policy: Array) -> dict[str, Array]:
        """The three metrics of a policy."""
        policy = inner_layout(policy)
        values, _ = self.backward(policy)
        counted = optimum.reachable.astype(values.dtype)
        square = (counted * (values - optimum.values) ** 2).sum() / counted.sum()
        metrics = {
            "objective": (self.start * values).sum(),
            # The root has no derivative at zero.
            "rmsve": jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square))),
            "policy_distance": (counted * total(optimum.suboptimal * policy, 1)).max(),
        }
        # The objective sums over every entry of the task and the policy, so it has any NaN of theirs.
        return checks.voided(metrics, checks.validity(metrics["objective"]))
