"""The explorers' states of storage format 1, as today's.

Format 1 held the counts as the CPU's loops kept them: `tallies` `[K, A * S and more]`, `visits`
`[A, S]`, `successors` `[K, A or 1, S]` for a sparse kernel only, Q as `upper` `[H, A, S]`, and each
logged step as an index into `tallies`.
"""

import numpy as np


def upgraded(leaves: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Today's `state.*` variables from those of any format. Leading axes, and all other variables, pass through."""
    found = dict(leaves)
    for name in leaves:
        counts = name.removesuffix("tallies")
        if name.endswith(".tallies") and {f"{counts}visits", f"{counts}arrivals"} <= leaves.keys():
            _upgrade_state(found, counts.removesuffix("counts."))
            _upgrade_counts(found, counts)
    return found


def _upgrade_counts(leaves: dict[str, np.ndarray], prefix: str) -> None:
    tallies, visits, arrivals = (leaves.pop(prefix + name) for name in ("tallies", "visits", "arrivals"))
    listed, (A, S) = leaves.pop(f"{prefix}successors", None), visits.shape[-2:]
    transitions = tallies[..., : A * S].reshape(*tallies.shape[:-1], A, S).swapaxes(-1, -3)
    listed = np.arange(S) if listed is None else listed.swapaxes(-1, -3)
    leaves[f"{prefix}transitions"] = transitions
    leaves[f"{prefix}successors"] = np.broadcast_to(np.nan_to_num(listed), transitions.shape).astype(np.int16)
    leaves[f"{prefix}visits"] = visits.swapaxes(-1, -2)
    leaves[f"{prefix}arrivals"] = arrivals


def _upgrade_state(leaves: dict[str, np.ndarray], prefix: str) -> None:
    if f"{prefix}counts.tallies" not in leaves:  # A user's own state that holds counts under another name.
        return
    if {f"{prefix}upper", f"{prefix}regret.value"} <= leaves.keys():
        q = leaves[f"{prefix}q"] = leaves.pop(f"{prefix}upper").swapaxes(-1, -2)
        leaves[f"{prefix}q_remainder.table"] = np.zeros_like(q[..., :1, :1, :1])
    if {f"{prefix}history.entries", f"{prefix}history.states", f"{prefix}episodes"} <= leaves.keys():
        entries, reached = leaves.pop(f"{prefix}history.entries"), leaves.pop(f"{prefix}history.states")
        width, S = leaves[f"{prefix}counts.tallies"].shape[-1], leaves[f"{prefix}counts.visits"].shape[-1]
        # Of an unfinished run everything is NaN, so none of its episodes counts as played.
        played = (np.arange(entries.shape[-2]) < leaves[f"{prefix}episodes"][..., None])[..., None]
        actions, states = np.divmod(np.nan_to_num(entries) % width, S)
        states = np.concatenate([states[..., :1], reached], -1)
        leaves[f"{prefix}history.states"] = np.where(played, states, -1).astype(np.int32)
        leaves[f"{prefix}history.actions"] = np.where(played, actions, -1).astype(np.int32)
