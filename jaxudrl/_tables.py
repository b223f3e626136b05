"""Checking an MDP's tables, whose rows for terminal states and unavailable actions may hold anything."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxudrl import _checks as checks


class Outcomes(NamedTuple):
    """L distributions of a payout, and the transitions that draw from them."""

    probabilities: Array  # [L, O]
    rewards: Array  # [L, O]
    rows: Array  # [S, A, S'] or [H, S, A, S']: a row of those two, or -1 where `transition_reward` is sure.


class Pairs(NamedTuple):
    """The sizes of an MDP, and which of its states and actions have rows of their own."""

    horizon: int
    available: np.ndarray  # [S, A]
    terminal: np.ndarray  # [S]

    @staticmethod
    def of(kernel: Any, horizon: int, available: Any, terminal: Any) -> "Pairs":
        S, A = kernel.shape[-3:-1]
        ends = terminal_mask(terminal, S)
        exists = np.ones((S, A), bool) if available is None else availability(available, S, A)
        stuck = exists.sum(1) == 0
        if (stuck & ~ends).any():
            raise ValueError(
                f"State {np.argmax(stuck & ~ends)} has no available action. Give it one, or make it terminal."
            )
        return Pairs(horizon, exists | stuck[:, None], ends)

    def check_shape(self, name: str, table: Any) -> None:
        """One entry for each transition, perhaps at each step."""
        H, (S, A) = self.horizon, self.available.shape
        checks.shape(name, table, SAS=(S, A, S), HSAS=(H, S, A, S))

    def blanked(self, table: Any, blank: Any, trailing: int) -> Any:
        """A table `[..., S, A, *trailing]` with `blank` in the rows that mean nothing."""
        unused = ~self.available | self.terminal[:, None]
        if not unused.any():
            return table
        return checks.namespace(table).where(unused.reshape(*unused.shape, *[1] * trailing), blank, table)

    def filled(self, table: Any, trailing: int) -> Array:
        """The table on the device, each unavailable action a copy of its state's first available one."""
        if self.available.all():
            return checks.constant(table)
        state, action = np.indices(self.available.shape)
        source = np.where(self.available, action, self.available.argmax(1)[:, None])
        return checks.constant(checks.namespace(table).asarray(table)[..., state, source, *[slice(None)] * trailing])


def terminal_mask(terminal: Any, states: int) -> np.ndarray:
    """`[S]` booleans from a mask, from state numbers or from None."""
    given = np.atleast_1d(_concrete("terminal", [] if terminal is None else terminal))
    if given.dtype == bool:
        checks.shape("terminal, as a mask,", given, S=(states,))
        return given
    numbers = checks.indices("terminal", given, states, "states")
    if len(np.unique(numbers)) < numbers.size:
        raise ValueError("terminal lists a state twice. If it is a mask, make it boolean: terminal.astype(bool).")
    return np.isin(np.arange(states), numbers)


def availability(available: Any, states: int, actions: int) -> np.ndarray:
    """`[S, A]` booleans."""
    given = _concrete("available", available)
    checks.shape("available", given, SA=(states, actions))
    return checks.entries("available", given, (given == 0) | (given == 1), "it must be True or False").astype(bool)


def _concrete(name: str, value: Any) -> np.ndarray:
    if checks.is_traced(value):
        raise ValueError(f"{name} cannot be traced. Give it as a list or a NumPy array.")
    return checks.numbers(name, sorted(value) if isinstance(value, set | frozenset) else value)


def kernel_shaped(transition: Any, horizon: int) -> Any:
    """`transition` as an array of a kernel's shape, within the limits."""
    array = checks.numbers("transition", transition)
    if array.ndim not in (3, 4) or array.shape[-3] != array.shape[-1]:
        actions_first = array.ndim in (3, 4) and array.shape[-2] == array.shape[-1]
        fix = ' For [A, S, S\'], use ju.envs.from_arrays(..., layout="ASS").' if actions_first else ""
        raise ValueError(f"transition has shape {list(array.shape)}; it must be [S, A, S'] or [H, S, A, S'].{fix}")
    checks.problem_size(*array.shape[-3:-1])
    checks.size("transition", array.shape)
    if array.ndim == 4 and len(array) != horizon:
        raise ValueError(f"transition has a kernel for each of {len(array)} steps, but the horizon is {horizon}.")
    return array


def checked_kernel(array: Any, pairs: Pairs) -> Array:
    """The kernel, in which terminal states are never left."""
    dtype, hint = checks.float_type(array), " over the next state"
    if pairs.terminal.any() or not pairs.available.all():
        array = pairs.blanked(array, np.eye(array.shape[-1], dtype=bool)[:, None], 1)
    if not checks.is_traced(array):
        if np.allclose(array.sum(-3), 1, atol=1e-3):
            hint += ". The first axis does sum to 1: if it is the next state, transpose the array"
        if not array.any(-1).all():
            hint += (
                ". If rows of zeros stand for actions that do not exist, say so with available=transition.any(-1) "
                "(an [S, A] mask); name states that end the episode as terminal"
            )
    return pairs.filled(checks.distributions("transition", array, dtype, hint), 1)


def checked_rewards(
    kernel: Array, pairs: Pairs, reward: Any, transition_reward: Any, outcomes: Any, bernoulli: bool
) -> tuple[Array, Array | None, Outcomes | None]:
    """The mean reward, its mean given the next state, and the outcomes behind that."""
    H, (S, A), dtype = pairs.horizon, pairs.available.shape, kernel.dtype

    def amounts(name: str, table: Any, trailing: int) -> Any:
        table = pairs.blanked(table, False, trailing)
        if not checks.is_traced(table) and np.isneginf(table).any():
            advice = "to mark actions that do not exist, pass available, or let ju.envs.from_arrays derive it"
            checks.entries(name, table, ~np.isneginf(table), advice)
        table = checks.finite(name, table, dtype)
        if bernoulli:
            return checks.entries(name, table, (table >= 0) & (table <= 1), "a Bernoulli reward's mean is in [0, 1]")
        return table

    if transition_reward is None and outcomes is None:
        table = checks.numbers("reward", np.zeros((S, A)) if reward is None else reward)
        if table.shape == (S, A, S) != (H, S, A):
            raise ValueError("reward has shape [S, A, S']: pass it as transition_reward.")
        checks.shape("reward", table, SA=(S, A), HSA=(H, S, A))
        return pairs.filled(amounts("reward", table, 0), 0), None, None
    if reward is not None:
        other = "transition_reward" if outcomes is None else "reward_outcomes"
        raise ValueError(f"Give reward or {other}, not both: add one to the other.")

    paid, moves, fault = np.zeros((), dtype), checks.numbers("transition", kernel), None
    if transition_reward is not None:
        paid = checks.numbers("transition_reward", transition_reward)
        pairs.check_shape("transition_reward", paid)
        paid = amounts("transition_reward", paid, 1)
    if outcomes is not None:
        if bernoulli:
            raise ValueError(
                'reward_outcomes and reward_noise="bernoulli" both say what is paid. '
                "For a Bernoulli reward with the outcomes' mean, also pass reward_outcomes=None to replace."
            )
        if not isinstance(outcomes, tuple | list) or len(outcomes) not in (2, 3):
            raise ValueError("reward_outcomes must be two arrays, (probabilities, rewards), or those and their rows.")
        if len(outcomes) == 2 and transition_reward is not None:
            raise ValueError("Give transition_reward or reward_outcomes, not both: add one to the other.")
        chances, payouts, rows = _spread(pairs, *outcomes) if len(outcomes) == 2 else _listed(pairs, *outcomes)
        xp, width = checks.namespace(chances, payouts, rows), chances.shape[-1]
        empty = (chances == 0).all(-1, keepdims=True)  # As for a transition that cannot happen.
        chances = checks.namespace(chances).where(empty, np.arange(width) == 0, chances)
        chances = checks.distributions("reward_outcomes' probabilities", chances, dtype)
        chances = checks.numbers("reward_outcomes", chances).reshape(-1, width)
        payouts = checks.finite("reward_outcomes' rewards", payouts, dtype).reshape(-1, width)
        means = xp.asarray((chances * payouts).sum(-1))[rows]
        paid = checks.namespace(paid, means).where(rows < 0, paid, means)
        paid = amounts("The mean of reward_outcomes", paid, 1)
        fault = (moves * (xp.asarray(empty).ravel()[rows] & (rows >= 0) & pairs.available[..., None])).sum(-1)
        fault = checks.entries("The chance of no payout at ", fault, fault == 0, "reward_outcomes must sum to 1 there")
        outcomes = Outcomes(checks.constant(chances), checks.constant(payouts), pairs.filled(rows, 1))
    mean = (moves * paid).sum(-1)
    mean = checks.finite("reward", mean if fault is None else mean + fault, dtype)
    return pairs.filled(mean.clip(0, 1) if bernoulli else mean, 0), pairs.filled(paid, 1), outcomes


def _spread(pairs: Pairs, probabilities: Any, rewards: Any) -> tuple[Any, Any, Any]:
    """Outcomes that are given for every transition, or for every state and action, and their rows."""
    H, (S, A) = pairs.horizon, pairs.available.shape
    given = [checks.numbers("reward_outcomes", table) for table in (probabilities, rewards)]
    try:
        shape = np.broadcast_shapes(*(table.shape for table in given))
    except ValueError:
        shape = ()
    if shape[:-1] not in [(S, A), *((*steps, S, A, after) for steps in ((), (H,)) for after in (1, S))] or 0 in shape:
        raise ValueError(
            f"reward_outcomes has shapes {' and '.join(str(list(table.shape)) for table in given)}; they must "
            f"broadcast to [S, A, O], [S, A, S', O] or [H, S, A, S', O], with H, S, A = {H}, {S}, {A}."
        )
    checks.size("reward_outcomes", shape)
    full = (S, A, 1, shape[-1]) if len(shape) == 3 else shape
    tables = [pairs.blanked(checks.namespace(x).broadcast_to(x, shape).reshape(full), False, 2) for x in given]
    rows = np.arange(np.prod(full[:-1]), dtype=np.int32).reshape(full[:-1])
    return tables[0], tables[1], pairs.blanked(np.broadcast_to(rows, (*full[:-2], S)), -1, 1)


def _listed(pairs: Pairs, probabilities: Any, rewards: Any, rows: Any) -> tuple[Any, Any, Any]:
    chances, payouts, rows = (checks.numbers("reward_outcomes", table) for table in (probabilities, rewards, rows))
    if chances.ndim != 2 or chances.shape != payouts.shape or not chances.size or rows.dtype.kind != "i":
        raise ValueError("With rows, which are signed integers, both other arrays of reward_outcomes must be [L, O].")
    pairs.check_shape("reward_outcomes' rows", rows)
    rows = pairs.blanked(rows, -1, 1)
    rule = f"it must be from 0 to {len(chances) - 1}, or -1"
    checks.entries("reward_outcomes' rows", rows, (rows >= -1) & (rows < len(chances)), rule)
    return chances, payouts, rows.astype(np.int32)


def ended_name(name: str) -> str:
    """That of a state's terminal copy, which importers add if it is entered both with and without an ending."""
    return f"{name} (ended)"


def checked_names(name: str, labels: Sequence[str] | None, count: int) -> tuple[str, ...] | None:
    """`count` distinct labels, or None."""
    if labels is None:
        return None
    names = tuple(map(str, labels))
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"{name} has {len(names)} labels, {len(set(names))} distinct; it needs {count}.")
    return names
