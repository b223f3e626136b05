"""What the command line says about one MDP."""

from pathlib import Path

import numpy as np
import pandas as pd

import jaxudrl as ju
from jaxudrl.cli import text


def _names(names: tuple[str, ...] | None, count: int) -> np.ndarray:
    return np.array(names or range(count))


def _description(mdp: ju.MDP) -> str:
    """The sizes and the features, so that a file that was not read as meant shows it."""
    parts = [f"{mdp.n_states} states", f"{mdp.n_actions} actions", f"horizon {mdp.horizon}"]
    if "discount" in mdp.features:
        parts.append(f"discount {mdp.discount:g}")
    if "per_step" in mdp.features:
        parts.append("a kernel per step")
    if mdp.terminal is not None:
        parts.append(f"terminal states: {mdp.terminal.sum()}")
    if mdp.available is not None:
        parts.append(f"unavailable actions: {(~mdp.available).sum()} of {mdp.available.size}")
    return ", ".join(parts)


def solution(mdp: ju.MDP, out: Path | None, ties: str) -> str:
    values, _, policy = map(np.asarray, ju.dp.solve(mdp, ties=ties))
    table = pd.DataFrame(
        {
            "step": np.repeat(np.arange(1, mdp.horizon + 1), mdp.n_states),
            "state": np.tile(_names(mdp.state_names, mdp.n_states), mdp.horizon),
            "action": _names(mdp.action_names, mdp.n_actions)[policy.ravel()],
            "value": values[:-1].ravel(),
        }
    )
    lines = [
        _description(mdp),
        f"Optimal value from the start: {values[0] @ np.asarray(mdp.initial):.6g}",
        f"Smallest gap: {ju.dp.min_gap(mdp):.6g}; where reachable: {ju.dp.min_gap(mdp, reachable_only=True):.6g}",
        "",
        text.printed(table[: mdp.n_states]),
    ]
    if out is not None:
        text.write_csv(table, out)
    return "\n".join(lines)


def verdict(mdp: ju.MDP) -> str:
    witness = ju.eudrl.check_lemma(ju.CommandExtension(mdp))
    if witness is None:
        return (
            "Lemma 4.1 does not apply: no reachable state has two goals that every action can reach in one step\n"
            "and that share no optimal action. That does not show that eUDRL converges."
        )
    state, first, second = _names(mdp.state_names, mdp.n_states)[list(witness[:3])]
    return (
        f"Lemma 4.1 applies in state {state} to the goals {first} and {second}, with delta = {witness.delta:.6g}.\n"
        f"After any exact iteration, one of them has probability at least {witness.bound:.6g} on non-optimal actions."
    )
