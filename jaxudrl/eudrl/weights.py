"""W, the table that every eUDRL learner fits: how much each kind of segment weighs in the data."""

from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops.weights import expected_segments
from jaxudrl.commands import model_of
from jaxudrl.eudrl.returns import Task, view_of
from jaxudrl.eudrl.segments import selection
from jaxudrl.mdp import Table


def segment_weights(task: Task, policy: Table, segments: str = "all") -> Array:
    """W `[H, G, S, A]`: one trajectory's expected segments by length, last goal, first state and action.

    A trajectory that is in `s` with the command `(h', g')` starts one segment of each length `l <= h'`:

        W(l, g, s, a) = sum over h' >= l and g' of
            visits(h', g', s) * policy(a | h', g', s) * P(goal g after l steps | s, a, then the policy for g')

    where that policy's horizon counts down from `h' - 1`.

    Up to one constant, this is the numerator of equation 3.1 of Štrupl et al. (2022), times the
    probability of `(l, s)`. The example spells it out; the library computes the same, faster.

    Args:
        task: a command extension, or a `ReturnToGo`.
        policy: `[H, G, S, A]`, the policy that plays.
        segments: `"all"`; `"trailing"`, which keeps `l = h'`; or `"diagonal"`, which also keeps `g = g'`.

    Example:
        ```python
        def definition(task, policy):
            H, G, _, _ = task.policy_shape
            kernel, visits = np.asarray(task.mdp.transition), np.asarray(task.visits(policy))
            fulfils = np.eye(G)[np.asarray(task.goal_map)]  # [S, G]
            W = np.zeros(task.policy_shape)
            for h, g in np.ndindex(H, G):  # The segment starts under the command (h + 1, g).
                after = kernel  # P(state after l + 1 steps | s, a)
                for l in range(h + 1):
                    W[l] += np.einsum("s,sa,sax->xsa", visits[h, g], policy[h, g], after @ fulfils)
                    after = after @ np.einsum("sa,sat->st", policy[h - l - 1, g], kernel) if l < h else None
            return W


        task = ju.CommandExtension(ju.envs.chain(3, horizon=3, slip=0.2))
        policy = np.asarray(ju.eudrl.random_policy(jax.random.key(0), task))
        assert np.allclose(ju.eudrl.segment_weights(task, policy), definition(task, policy))
        ```
    """
    view, policy = view_of(task), task.checked_policy(policy)
    weights = view.pool(expected_segments(model_of(view.extension), view.lift(policy), selection(segments)))
    return checks.voided(weights, checks.validity(task, policy))
