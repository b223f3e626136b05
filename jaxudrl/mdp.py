"""The finite-horizon MDP.

Axis letters, here and everywhere: S states, A actions, H steps, G goals, R rewards, B trajectories,
K successors of a state and action, O outcomes of a payout.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from jax import Array, dtypes
from jax.typing import ArrayLike

from jaxudrl import _checks as checks, _tables as tables
from jaxudrl._checks import Real
from jaxudrl._tracing import survey
from jaxudrl._tracing.pytrees import Validated

Table = ArrayLike | Sequence[Any]

# What an MDP may have beyond one kernel and a sure reward, and how to do without it.
FEATURES = {
    "per_step": "a kernel or a transition_reward for each step. Make the step part of the state",
    "available": "unavailable actions. Build it with every action in every state",
    "discount": "a discount. Use mdp.replace(discount=1.0)",
    "reward_noise": "reward_noise. Use mdp.replace(reward_noise=None)",
    "reward_outcomes": "reward_outcomes. Keep their means with mdp.replace(reward_outcomes=None)",
}
_REWARDS = ("reward", "transition_reward", "reward_outcomes")  # Each is the mean of the next.


class Payouts(NamedTuple):
    """What transitions can pay. An entry of probability zero is padding."""

    probabilities: Any  # [..., O]
    rewards: Any  # [..., O]


class MDP(Validated):
    """A finite MDP with a finite horizon. Its fields are named like its arguments.

    Args:
        transition: `[S, A, S']` probabilities, or `[H, S, A, S']` if they depend on the step. Rows
            that nearly sum to one are renormalised. Its dtype is the one that everything is computed in.
        horizon: the number of steps H in an episode.
        reward: `[S, A]` or `[H, S, A]`, in any finite range. Default zero.
        initial: `[S]` probabilities of the first state. Default state 0.
        available: `[S, A]` booleans, the actions that exist. The rows and rewards of the others may hold
            anything; the fields hold copies of the state's first available action in their place.
        discount: from 0 to 1. The reward of step h, from 0, counts `discount ** h` times.
        reward_noise: `"bernoulli"` pays 1 with the reward as its probability, and otherwise 0.
            A number is the standard deviation of Gaussian noise.
        terminal: state numbers, or an `[S]` mask of booleans. These states are never left and pay
            nothing, whatever their rows say; entering one pays as usual. They need no available action.
        transition_reward: `[S, A, S']` or `[H, S, A, S']`, in place of `reward` if it depends on the
            next state. The field `reward` is then its mean.
        reward_outcomes: `(probabilities, rewards)`, in place of both if one transition can pay O different
            amounts. They broadcast to `[S, A, O]`, `[S, A, S', O]` or `[H, S, A, S', O]`. The field holds
            the leaner `(probabilities, rewards, rows)`, which is accepted too: two `[L, O]` arrays, and
            for each transition its row of them, or -1 if it pays its `transition_reward` for sure.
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
    reward_outcomes: tables.Outcomes | None = None
    state_names: tuple[str, ...] | None
    action_names: tuple[str, ...] | None
    # None where a feature is not used, which no trace hides. The masks are bytes, so that they stay concrete.
    _discount: Real | None = None
    _deviation: Real | None = None
    _bernoulli: bool = False
    _available: bytes | None = None
    _terminal: bytes | None = None

    _arrays = ("transition", "reward", "initial", "transition_reward", "reward_outcomes", "_discount", "_deviation")
    _static = ("horizon", "state_names", "action_names", "_bernoulli", "_available", "_terminal")

    def __init__(
        self,
        transition: Table,
        horizon: int,
        reward: Table | None = None,
        initial: Table | None = None,
        *,
        available: Table | None = None,
        discount: Real = 1.0,
        reward_noise: Real | str | None = None,
        terminal: Table | None = None,
        transition_reward: Table | None = None,
        reward_outcomes: Sequence[Table] | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> None:
        H = checks.whole("horizon", horizon, 1, checks.MAX_HORIZON)
        given = tables.kernel_shaped(transition, H)
        S, A = given.shape[-3:-1]
        checks.size("Q", (H, S, A))
        pairs = tables.Pairs.of(given, H, available, terminal)
        kernel = tables.checked_kernel(given, pairs)

        bernoulli = isinstance(reward_noise, str) and bool(checks.choice("reward_noise", reward_noise, ["bernoulli"]))
        rewards = tables.checked_rewards(kernel, pairs, reward, transition_reward, reward_outcomes, bernoulli)
        start = checks.numbers("initial", np.arange(S) == 0 if initial is None else initial)
        checks.shape("initial, a probability for each state,", start, S=(S,))

        def unless_neutral(name: str, value: Any, neutral: float, high: float) -> Real | None:
            if isinstance(value, bool):
                raise ValueError(f"{name} must be a number, not {value}.")
            number = checks.real(name, value, 0, high)
            return number.astype(kernel.dtype) if checks.is_traced(number) else None if number == neutral else number

        deviation = 0.0 if bernoulli or reward_noise is None else reward_noise
        vars(self).update(
            zip(_REWARDS, rewards, strict=True),
            transition=kernel,
            horizon=H,
            initial=checks.distributions("initial", start, kernel.dtype),
            state_names=tables.checked_names("state_names", state_names, S),
            action_names=tables.checked_names("action_names", action_names, A),
            _discount=unless_neutral("discount", discount, 1, 1),
            _deviation=unless_neutral("reward_noise", deviation, 0, np.inf),
            _bernoulli=bernoulli,
            _available=None if pairs.available.all() else pairs.available.tobytes(),
            _terminal=pairs.terminal.tobytes() if pairs.terminal.any() else None,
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

    @property
    def available(self) -> np.ndarray | None:
        """`[S, A]` booleans, or None if every state has every action."""
        return None if self._available is None else np.frombuffer(self._available, bool).reshape(-1, self.n_actions)

    @property
    def terminal(self) -> np.ndarray | None:
        """`[S]` booleans, or None if no state is terminal."""
        return None if self._terminal is None else np.frombuffer(self._terminal, bool)

    @property
    def discount(self) -> Real:
        """The weight of a reward against one that comes a step earlier."""
        return 1.0 if self._discount is None else self._discount

    @property
    def reward_noise(self) -> Real | str | None:
        """`"bernoulli"`, a Gaussian standard deviation, or None."""
        return "bernoulli" if self._bernoulli else self._deviation

    @property
    def features(self) -> frozenset[str]:
        """Which of `per_step`, `available`, `discount`, `reward_noise` and `reward_outcomes` this MDP uses."""
        used = {name for name in ("available", "reward_noise", "reward_outcomes") if getattr(self, name) is not None}
        if self._discount is not None:
            used.add("discount")
        if any(table is not None and table.ndim == 4 for table in (self.transition, self.transition_reward)):
            used.add("per_step")
        return frozenset(used)

    def payouts(self, state: Any, action: Any, next_state: Any, step: Any = 0) -> Payouts:
        """What transitions can pay, undiscounted. Gaussian `reward_noise` comes on top, outside terminal states.

        Args:
            state: a number or an array of them, like the other arguments, with which it broadcasts.
            action: the action taken.
            next_state: where it led.
            step: from 0.

        Returns:
            `probabilities` and `rewards`, both `[..., O]`. An entry of probability zero is padding.

        Example:
            ```python
            coin = ju.MDP([[[1.0]]], horizon=1, reward=[[0.25]], reward_noise="bernoulli")
            print(coin.payouts(0, 0, 0))  # 0 with probability 0.75, and 1 with 0.25
            ```
        """
        place = (step, state, action, next_state)
        counts = {"step": self.horizon, "state": self.n_states, "action": self.n_actions, "next_state": self.n_states}
        if not checks.is_traced(place):
            place = tuple(
                checks.indices(name, x, counts[name], f"{name}s") for name, x in zip(counts, place, strict=True)
            )
        shape = np.broadcast_shapes(*map(np.shape, place))

        def at(table: Any, index: Any) -> Any:
            return checks.namespace(table, index).asarray(table)[index]

        if self.transition_reward is None:
            mean = at(self.reward, place[3 - self.reward.ndim : 3])
        else:
            mean = at(self.transition_reward, place[-self.transition_reward.ndim :])
        xp = checks.namespace(mean)
        mean = xp.broadcast_to(mean, shape)[..., None]
        if self._bernoulli:
            both = np.broadcast_to(np.arange(2, dtype=self.dtype), (*shape, 2))
            return Payouts(xp.concatenate([1 - mean, mean], -1), both)
        if self.reward_outcomes is None:
            return Payouts(np.ones(mean.shape, self.dtype), mean)

        probabilities, rewards, rows = self.reward_outcomes
        row = at(rows, place[-rows.ndim :])
        row = checks.namespace(row).broadcast_to(row, shape)
        sure, first = (row < 0)[..., None], np.arange(rewards.shape[1]) == 0
        # Swept probabilities make the means traced. The amounts stay concrete if the sure ones can be had without them.
        amounts = at(rewards, row)
        if checks.is_traced(sure) or self._has_sure_payouts():
            amounts = checks.namespace(amounts, mean).where(sure, mean, amounts)
        else:
            amounts = checks.namespace(amounts).where(sure, 0, amounts)
        return Payouts(checks.namespace(probabilities, row).where(sure, first, at(probabilities, row)), amounts)

    def _has_sure_payouts(self) -> bool:
        """Whether a transition outside the terminal states has no row of outcomes."""
        assert self.reward_outcomes is not None
        sure = (np.asarray(self.reward_outcomes.rows) < 0).any((-2, -1))
        return bool((sure if self.terminal is None else sure & ~self.terminal).any())

    def replace(self, **changes: Any) -> "MDP":
        """A validated copy with some of the constructor's arguments changed.

        One kind of reward takes the place of the others. A new kernel or reward holds as given: a terminal
        state that it leaves or pays in is no longer terminal, unless `terminal` is passed as well.
        """
        fields = arguments(self)
        if "reward" in changes or any(changes.get(name) is not None for name in _REWARDS):
            fields = {name: value for name, value in fields.items() if name not in _REWARDS}
        elif "transition_reward" in changes:  # It is None: the mean stays.
            fields |= {"reward": self.reward, "reward_outcomes": None}
        if self.terminal is not None and "terminal" not in changes:
            fields["terminal"] = self.terminal & ~_made_active(changes, self.n_states)
        changed = MDP(**fields | changes)
        if self.available is not None and not ("transition" in changes and changes.keys() & set(_REWARDS)):
            gained = ~self.available & (True if changed.available is None else changed.available)
            if (gained if changed.terminal is None else gained[~changed.terminal]).any():
                raise ValueError("An unavailable action's row and reward are not kept. Pass transition and reward too.")
        return changed

    def __repr__(self) -> str:
        features = "".join(f", {name}" for name in FEATURES if name in self.features)
        return f"MDP(states={self.n_states}, actions={self.n_actions}, horizon={self.horizon}{features})"


def arguments(mdp: MDP) -> dict[str, Any]:
    """The constructor's arguments that give this MDP again, without those that are None."""
    names = ["transition", "horizon", "initial", "available", "discount", "reward_noise", "terminal", "state_names"]
    names += ["action_names", "reward" if mdp.transition_reward is None else "transition_reward", "reward_outcomes"]
    return {name: value for name in names if (value := getattr(mdp, name)) is not None}


def _made_active(changes: dict[str, Any], states: int) -> np.ndarray:
    """The states that new tables leave or pay in, or may do so."""
    active = np.zeros(states, bool)
    if changes.get("reward_outcomes") is not None:
        with suppress(ValueError, TypeError, IndexError):  # The constructor says what is wrong.
            chances, amounts, *rows = (checks.numbers("reward_outcomes", x) for x in changes["reward_outcomes"])
            paid = abs(chances * amounts).sum(-1)
            paid = checks.namespace(paid).asarray(paid)[rows[0]] * (rows[0] >= 0) if rows else paid
            changes = changes | {"reward": paid if paid.ndim == 2 else paid.sum(-1)}
    for name, axis in {"transition": -3, "reward": -2, "transition_reward": -3}.items():
        table = checks.numbers(name, () if changes.get(name) is None else changes[name])
        if table.ndim < -axis or table.shape[axis] != states or (axis == -3 and table.shape[-1] != states):
            continue  # The constructor says what is wrong.
        used = survey.support(table)
        if used is None:
            return ~np.zeros(states, bool)
        used = used & ~np.eye(states, dtype=bool)[:, None] if name == "transition" else used
        active |= np.moveaxis(used, axis, 0).reshape(states, -1).any(1)
    return active


def require_mdp(value: Any, handles: Collection[str] = ()) -> MDP:
    """Return `value` if it is an `MDP` that JAX can compute with and whose `FEATURES` the caller `handles`."""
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
    if refused := sorted(value.features.difference(handles)):
        raise ValueError(f"This function cannot take an MDP with {FEATURES[refused[0]]}.")
    return value
