"""The finite-horizon MDP.

Axis letters, here and everywhere: S states, A actions, H steps, G goals, R rewards, B trajectories,
K successors of a state and action.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array, dtypes
from jax.typing import ArrayLike

from jaxudrl import _checks as checks
from jaxudrl._tracing.pytrees import Validated

Table = ArrayLike | Sequence[Any]


class MDP(Validated):
    """A finite MDP without discount, whose kernel is the same at every step.

    Args:
        transition: `[S, A, S']` probabilities. Rows that nearly sum to one are renormalised.
            Its dtype is the one that everything is computed in.
        horizon: the number of steps H in an episode.
        reward: `[S, A]` or `[H, S, A]`, in any finite range. Default zero.
        initial: `[S]` probabilities of the first state. Default state 0.
        transition_reward: `[S, A, S']`, in place of `reward` if it depends on the next state.
            The field `reward` is then its mean.
        state_names: one label per state, for tables and plots.
        action_names: one label per action.

    Example:
        ```python
        transition = [[[1, 0], [0.7, 0.3]], [[0.5, 0.5], [0, 1]]]
        machine = ju.MDP(transition, horizon=10, reward=[[0.5, 1], [0, 0]])
        print(ju.dp.solve(machine).values[0, 0])
        ```
    """

    transition: Array
    horizon: int
    reward: Array
    initial: Array
    transition_reward: Array | None
    state_names: tuple[str, ...] | None
    action_names: tuple[str, ...] | None

    _arrays = ("transition", "reward", "initial", "transition_reward")
    _static = ("horizon", "state_names", "action_names")

    def __init__(
        self,
        transition: Table,
        horizon: int,
        reward: Table | None = None,
        initial: Table | None = None,
        *,
        transition_reward: Table | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> None:
        H = checks.whole("horizon", horizon, 1, checks.MAX_HORIZON)
        kernel = _checked_transition(transition)
        (S, A, _), dtype = kernel.shape, kernel.dtype
        checks.size("Q", (H, S, A))

        if transition_reward is not None:
            if reward is not None:
                raise ValueError("Give reward or transition_reward, not both: add one to the other.")
            paid = checks.finite("transition_reward", transition_reward, dtype)
            checks.shape("transition_reward", paid, SAS=(S, A, S))
            reward = (checks.numbers("transition", kernel) * paid).sum(-1)
            transition_reward = checks.constant(paid)
        rewards = checks.finite("reward", np.zeros((S, A)) if reward is None else reward, dtype)
        if rewards.shape == (S, A, S) != (H, S, A):
            raise ValueError("reward has shape [S, A, S']: pass it as transition_reward.")
        checks.shape("reward", rewards, SA=(S, A), HSA=(H, S, A))

        start = checks.numbers("initial", np.arange(S) == 0 if initial is None else initial)
        checks.shape("initial, a probability for each state,", start, S=(S,))

        vars(self).update(
            transition=kernel,
            horizon=H,
            reward=checks.constant(rewards),
            initial=checks.distributions("initial", start, dtype),
            transition_reward=transition_reward,
            state_names=_checked_names("state_names", state_names, S),
            action_names=_checked_names("action_names", action_names, A),
        )

    @property
    def n_states(self) -> int:
        """S."""
        return self.transition.shape[-1]

    @property
    def n_actions(self) -> int:
        """A."""
        return self.transition.shape[-2]

    @property
    def dtype(self) -> np.dtype:
        """The precision that everything about this MDP is computed in."""
        return self.transition.dtype

    def replace(self, **changes: Any) -> "MDP":
        """A validated copy with some of the constructor's arguments changed."""
        fields = dict(vars(self))
        if "reward" in changes:
            del fields["transition_reward"]
        elif changes.get("transition_reward", self.transition_reward) is not None:
            del fields["reward"]
        return MDP(**fields | changes)

    def __repr__(self) -> str:
        return f"MDP(states={self.n_states}, actions={self.n_actions}, horizon={self.horizon})"


def require_mdp(value: Any) -> MDP:
    """Return `value` if it is an `MDP` that JAX can compute with, or say how to make one."""
    if not isinstance(value, MDP):
        raise ValueError(
            f"Expected an MDP, not a {type(value).__name__}. "
            "Build one with ju.MDP(transition, horizon), or take a task's .mdp."
        )
    if dtypes.canonicalize_dtype(value.dtype) != value.dtype:
        raise ValueError(
            "This MDP is in float64, which JAX has switched off here. Use it inside `with jax.enable_x64(True):`, "
            "or take a float32 copy with mdp.replace()."
        )
    return value


def _checked_transition(transition: Table) -> Array:
    array = checks.numbers("transition", transition)
    if array.ndim != 3 or array.shape[0] != array.shape[2]:
        actions_first = array.ndim == 3 and array.shape[1] == array.shape[2]
        fix = ' For [A, S, S\'], use ju.envs.from_arrays(..., layout="ASS").' if actions_first else ""
        raise ValueError(f"transition has shape {list(array.shape)}; it must be [S, A, S'].{fix}")
    checks.problem_size(*array.shape[:2])
    hint = " over the next state"
    if not checks.is_traced(array) and np.allclose(array.sum(0), 1, atol=1e-3):
        hint += ". The first axis does sum to 1: if it is the next state, transpose the array"
    return checks.distributions("transition", array, hint=hint)


def _checked_names(name: str, labels: Sequence[str] | None, count: int) -> tuple[str, ...] | None:
    if labels is None:
        return None
    names = tuple(map(str, labels))
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"{name} has {len(names)} labels, {len(set(names))} distinct; it needs {count}.")
    return names
