"""Slow, plain NumPy statements of the mathematics, independent of the library's code."""

import itertools
from pathlib import Path

import numpy as np

import jaxudrl as ju

DATA = Path(__file__).parent / "data"


def random_kernel(rng, states, actions, branching=None):
    kernel = rng.dirichlet(np.ones(states), (states, actions))
    if branching:
        kernel *= rng.random(kernel.shape).argsort(-1) < branching
    return kernel / kernel.sum(-1, keepdims=True)


def random_task(seed, states=3, actions=2, horizon=3, goals=2, branching=None):
    """A task with a goal map that is not the identity and mixed first horizons, and a policy."""
    rng = np.random.default_rng(seed)
    mdp = ju.MDP(random_kernel(rng, states, actions, branching), horizon, initial=rng.dirichlet(np.ones(states)))
    commands = rng.dirichlet(np.ones(horizon * goals), states).T.reshape(horizon, goals, states)
    task = ju.CommandExtension(mdp, rng.permutation(np.arange(states) % goals), commands)
    return task, rng.dirichlet(np.ones(actions), (horizon, goals, states))


def all_trajectories(task, policy):
    """Every (probability, commanded goal, states, actions) that can occur."""
    kernel, start = np.asarray(task.mdp.transition, float), np.asarray(task.commands * task.mdp.initial, float)

    def continued(chance, left, goal, states, actions):
        moves = kernel[len(actions) % len(kernel), states[-1]] if kernel.ndim == 4 else kernel[states[-1]]
        if not left:
            yield chance, goal, states, actions
            return
        for action, after in np.argwhere(moves):
            step = policy[left - 1, goal, states[-1], action] * moves[action, after]
            yield from continued(chance * step, left - 1, goal, (*states, after), (*actions, action))

    for h, goal, state in np.argwhere(start):
        yield from continued(start[h, goal, state], h + 1, goal, (state,), ())


def segment_counts(task, trajectories, segments="all"):
    goal_map, weights = np.asarray(task.goal_map), np.zeros(task.policy_shape)
    for weight, goal, states, actions in trajectories:
        for first, last in itertools.combinations(range(len(states)), 2):
            reached = goal_map[states[last]]
            if last - first > len(weights) or (segments != "all" and last < len(actions)):
                continue
            if segments != "diagonal" or reached == goal:
                weights[last - first - 1, reached, states[first], actions[first]] += weight
    return weights


def fitted(weights, policy=None, epsilon=0.0, horizon_free=False, normalised=False):
    if horizon_free:
        weights = np.broadcast_to(weights.sum(0), weights.shape)
    with np.errstate(invalid="ignore"):
        if normalised:
            weights = policy * np.nan_to_num(weights / weights.sum(1, keepdims=True))
        table = np.nan_to_num(weights / weights.sum(-1, keepdims=True), nan=1 / weights.shape[-1])
    return (1 - epsilon) * table + epsilon / table.shape[-1]


def value(mdp, actions=None, reward=None):
    """The value at the initial distribution of [H, S] actions, or the optimal one."""
    kernel, states = np.asarray(mdp.transition, float), np.arange(mdp.n_states)
    reward = np.broadcast_to(mdp.reward if reward is None else reward, (mdp.horizon, *kernel.shape[:2]))
    values = np.zeros(mdp.n_states)
    for h in reversed(range(mdp.horizon)):
        q = reward[h] + kernel @ values
        values = q.max(1) if actions is None else q[states, actions[h]]
    return values @ np.asarray(mdp.initial)


def optimistic_q(counts, horizon, reward, bonus, previous=None, growth=1.0):
    """The slides' Algorithm 2. `bonus(n, estimate row, next values, h)` is for one pair."""
    S, A, _ = counts.shape
    reward = np.broadcast_to(reward, (horizon, S, A))
    q, values = np.full((horizon, S, A), float(horizon)), np.zeros(S)
    for h in reversed(range(horizon)):
        for s, a in np.argwhere(counts.sum(-1)):
            n = counts[s, a].sum()
            row = counts[s, a] / n
            estimate = reward[h, s, a] + growth * row @ values + bonus(n, row, values, h)
            q[h, s, a] = min(horizon if previous is None else previous[h, s, a], horizon, estimate)
        values = q[h].max(1)
    return q


def greedy(q):
    """The first action among those that tie up to rounding."""
    return (q >= q.max(-1, keepdims=True) - 1e-13).argmax(-1)


def assert_mean(samples, expected, errors=4.5, floor=1e-6):
    """The mean over the first axis is within so many standard errors."""
    samples = np.asarray(samples, float)
    allowed = errors * samples.std(0, ddof=1) / np.sqrt(len(samples)) + floor
    assert (abs(samples.mean(0) - expected) <= allowed).all(), (samples.mean(0), expected, allowed)


def quiet_sweep(*args, **kwargs):
    return ju.sweep(*args, progress=False, **kwargs)
