"""Checks of the arguments that the explorers share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxudrl import _checks as checks
from jaxudrl._tables import Pairs
from jaxudrl._tracing import programs
from jaxudrl.bonuses import Bonus, Evidence
from jaxudrl.mdp import MDP, Table


def require_bonus(name: str, bonus: Any) -> Bonus | None:
    """Return `bonus` if it is a function or None."""
    if bonus is not None and not callable(bonus):
        raise ValueError(f"{name} must be a function, such as ju.bonuses.hoeffding(scale=0.1), not {bonus!r}.")
    return bonus


def random_ties(ties: str) -> bool:
    """Whether a user's `ties` argument asks for random ties."""
    return checks.choice("ties", ties, ("first", "random")) == "random"


def checked_rewards(mdp: MDP, rewards: Table) -> Array:
    """A user's batch of rewards, `[R, S, A]` or `[R, H, S, A]`. An unavailable action's may be anything."""
    table = checks.numbers("rewards", rewards)
    R, H, S, A = max(len(table), 1) if table.ndim > 2 else 1, mdp.horizon, mdp.n_states, mdp.n_actions
    checks.shape("rewards, a batch,", table, RSA=(R, S, A), RHSA=(R, H, S, A))
    checks.size("Q for all rewards", (R, H, S, A))
    pairs = Pairs(H, np.ones((S, A), bool) if mdp.available is None else mdp.available, np.zeros(S, bool))
    return pairs.filled(checks.finite("rewards", pairs.blanked(table, False, 0), mdp.dtype), 0)


def max_episodes(horizon: int) -> int:
    """The most episodes after which no int32 count can have overflowed."""
    return checks.MAX_COUNT // horizon


def settings_of(function: Callable[..., Any] | None, *example: Any) -> list[Any]:
    """The traced numbers that a function holds, for `checks.validity`. A failed check has left NaN among them."""
    if function is None or programs.at_top_level() or checks.listener.get():  # A sweep refuses invalid points.
        return []
    return jax.make_jaxpr(lambda *args: jnp.asarray(function(*args)))(*example).consts


def settings_of_bonus(bonus: Bonus | None, mdp: MDP) -> list[Any]:
    """`settings_of` a bonus for this MDP."""
    shapes = (mdp.n_states, mdp.n_actions), (mdp.n_states,)
    by_pair, by_state = (jax.ShapeDtypeStruct(shape, mdp.dtype) for shape in shapes)
    expect = Partial(lambda visits, values: visits * values.mean(), by_pair)
    return settings_of(bonus, Evidence(by_pair, mdp.horizon, by_state, by_state, expect))  # type: ignore[arg-type]
