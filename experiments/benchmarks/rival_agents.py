"""The baselines as hand-tuned Numba loops: float32, lists of successors, an inline generator, ziggurats, all cores.

Like ours, each plays an episode, learns from it, and charges the exact regret of its policy. Rewards are on [0, 1].
"""

import numpy as np
from numba import prange
from rival_numba import _draw, _seeded, _uniform, f32, inline, parallel, serial, u64

u32 = np.uint32


def _ziggurat(density, inverse, edge, area):
    """The right edges and the heights of Marsaglia and Tsang's 256 layers."""
    edges = [area / density(edge), edge]
    for _ in range(254):
        edges.append(inverse(area / edges[-1] + density(edges[-1])))
    edges = np.array([*edges, 0])
    return edges.astype(f32), density(edges).astype(f32)


BELL, BELL_HEIGHTS = _ziggurat(
    lambda x: np.exp(-x * x / 2), lambda y: np.sqrt(-2 * np.log(y)), 3.6541528853610088, 0.00492867323399
)
DECAY, DECAY_HEIGHTS = _ziggurat(lambda x: np.exp(-x), lambda y: -np.log(y), 7.69711747013105, 0.00394965982258156)


@inline
def _layer_and_uniform(state):
    state += u64(0x9E3779B97F4A7C15)
    z = (state ^ (state >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return state, (z >> u64(32)) & u64(255), f32(np.int32(z >> u64(40))) * f32(2.0**-24)


@serial
def _exponential(rng):
    shift = f32(0)
    while True:
        rng, layer, u = _layer_and_uniform(rng)
        x = u * DECAY[layer]
        if x < DECAY[layer + u64(1)]:
            return rng, shift + x
        if layer == 0:
            shift += DECAY[1]
            continue
        rng, u = _uniform(rng)
        if DECAY_HEIGHTS[layer] + u * (DECAY_HEIGHTS[layer + u64(1)] - DECAY_HEIGHTS[layer]) < np.exp(-x):
            return rng, shift + x


@serial
def _normal(rng):
    while True:
        rng, layer, u = _layer_and_uniform(rng)
        x = (f32(2) * u - f32(1)) * BELL[layer]
        if abs(x) < BELL[layer + u64(1)]:
            return rng, x
        while layer == 0:
            rng, beyond = _exponential(rng)
            rng, test = _exponential(rng)
            if 2 * test > (beyond / BELL[1]) ** 2:
                return rng, np.sign(x) * (BELL[1] + beyond / BELL[1])
        rng, u = _uniform(rng)
        if BELL_HEIGHTS[layer] + u * (BELL_HEIGHTS[layer + u64(1)] - BELL_HEIGHTS[layer]) < np.exp(-x * x / f32(2)):
            return rng, x


@serial
def _gamma(rng, shape):
    d = shape - f32(1 / 3)
    c = f32(1) / np.sqrt(f32(9) * d)
    while True:
        rng, x = _normal(rng)
        rng, u = _uniform(rng)
        v = (f32(1) + c * x) ** 3
        if v > 0 and (u < f32(1) - f32(0.0331) * x**4 or np.log(u) < x * x / f32(2) + d * (f32(1) - v + np.log(v))):
            return rng, d * v


def prepared(kernel, reward, horizon):
    """The K successors of each pair `s * A + a`, their probabilities and running sums, the rewards, H, and V*."""
    rows = kernel.reshape(-1, len(kernel))
    successors = np.argsort(rows == 0, 1, kind="stable")[:, : (rows > 0).sum(1).max()]
    chances, values = np.take_along_axis(rows, successors, 1), np.zeros(len(kernel))
    for _ in range(horizon):
        values = (reward + kernel @ values).max(1)
    sums = chances.cumsum(1)
    sums[sums >= sums[:, -1:]] = 2
    return np.ascontiguousarray(successors, u32), chances, sums, reward, horizon, values[0]


@inline
def _ahead(weights, successors, pair, values):
    mean = f32(0)
    for k in range(successors.shape[1]):
        mean += weights[pair, k] * values[successors[pair, k]]
    return mean


@serial
def _error(world, policy, values):
    successors, chances, _, reward, H, optimum = world
    (S, A), paid = reward.shape, reward.ravel()
    values[H & 1] = 0
    for h in range(H - 1, -1, -1):
        now, after = values[h & 1], values[~h & 1]
        for s in range(S):
            pair = u32(s * A + policy[h, s])
            now[s] = paid[pair] + _ahead(chances, successors, pair, after)
    return optimum - values[0, 0]


@inline
def _move(world, rng, pair):
    rng, u = _uniform(rng)
    slot = u32(_draw(world[2], pair, u))
    return rng, slot, world[0][pair, slot]


@inline
def _best(table, h, s, A):
    value, action = table[h, u32(s * A)], 0
    for a in range(1, A):
        other = table[h, u32(s * A + a)]
        action, value = (a if other > value else action), max(value, other)
    return value, action


@serial
def _model_free(world, momentum, scale, rng, steps):
    successors, _, _, reward, H, _ = world
    (S, A), K = reward.shape, successors.shape[1]
    visits, q, upper = np.zeros((H, S * A), f32), np.zeros((H, S * A), f32), np.zeros((H, S * A), f32)
    v, policy, spare = np.zeros((H + 1, S), f32), np.zeros((H, S), np.uint8), np.zeros((2, S), f32)
    bias = np.zeros((H, S * A, K if momentum else 0), f32)
    for h in range(H):
        upper[h], v[h], bias[h] = H - h, H - h, H - h
    regret = 0.0
    for _ in range(steps):
        regret += _error(world, policy, spare)
        s = u32(0)
        for h in range(H):
            pair, left = u32(s * A + policy[h, s]), f32(H - h)
            rng, slot, after = _move(world, rng, pair)
            t = visits[h, pair] = visits[h, pair] + f32(1)
            surprise = reward[s, policy[h, s]] + v[h + 1, after] - q[h, pair]
            if momentum:
                rate, push = f32(1) / t, f32(H) * (t - f32(1)) / (t * (f32(H) + t))
                q[h, pair] += rate * surprise + push * (v[h + 1, after] - bias[h, pair, slot])
                for k in range(K):
                    bias[h, pair, k] += (rate + push) * (v[h + 1, successors[pair, k]] - bias[h, pair, k])
            else:
                q[h, pair] += f32(H + 1) / (f32(H) + t) * surprise
            upper[h, pair] = q[h, pair] + min(scale / np.sqrt(t) + left / t, left)
            best, policy[h, s] = _best(upper, h, s, A)
            v[h, s] = min(max(best, f32(0)), v[h, s]) if momentum else min(best, left)
            s = after
    return regret


@serial
def _epsilon_greedy(world, epsilon, rng, steps):
    successors, chances, _, reward, H, optimum = world
    (S, A), paid = reward.shape, reward.ravel()
    visits, q, policy = np.zeros((H, S * A), f32), np.zeros((H + 1, S * A), f32), np.full((H, S * A), 1 / A, f32)
    values, regret = np.zeros((2, S), f32), 0.0
    for _ in range(steps):
        values[H & 1] = 0
        for h in range(H - 1, -1, -1):
            now, later = values[h & 1], values[~h & 1]
            for state in range(S):
                mean = f32(0)
                for a in range(A):
                    j = u32(state * A + a)
                    mean += policy[h, j] * (paid[j] + _ahead(chances, successors, j, later))
                now[state] = mean
        regret += optimum - values[0, 0]
        s = u32(0)
        for h in range(H):
            rng, u = _uniform(rng)
            first = pair = u32(s * A)
            for a in range(A - 1):
                u -= policy[h, u32(first + a)]
                pair = u32(pair + (u >= 0))
            rng, _, after = _move(world, rng, pair)
            visits[h, pair] += f32(1)
            target = paid[pair] + _best(q, h + 1, after, A)[0]
            q[h, pair] += f32(H + 1) / (f32(H) + visits[h, pair]) * (target - q[h, pair])
            best, ties = _best(q, h, s, A)[0], 0
            for a in range(A):
                ties += q[h, u32(first + a)] == best
            for a in range(A):
                policy[h, u32(first + a)] = epsilon / f32(A) + (f32(1) - epsilon) / f32(ties) * f32(
                    q[h, u32(first + a)] == best
                )
            s = after
    return regret


@serial
def _psrl(world, rng, steps):
    _, _, _, reward, H, _ = world
    (S, A), paid = reward.shape, reward.ravel()
    counts, visits, sums = np.zeros((S, S * A), f32), np.zeros(S * A, f32), np.zeros(S * A)
    rows, mass, drawn, q = (
        np.zeros((S, S * A), f32),
        np.zeros(S * A, f32),
        np.zeros(S * A, f32),
        np.zeros((1, S * A), f32),
    )
    policy, values, spare, regret = np.zeros((H, S), np.uint8), np.zeros(S, f32), np.zeros((2, S), f32), 0.0
    for _ in range(steps):
        mass[:] = 0
        for y in range(S):
            for j in range(S * A):
                rng, x = _gamma(rng, f32(1) + counts[y, j]) if counts[y, j] else _exponential(rng)
                rows[y, j] = x
                mass[j] += x
        for j in range(S * A):
            rng, x = _normal(rng)
            drawn[j], mass[j] = sums[j] / (1 + visits[j]) + x / np.sqrt(f32(1) + visits[j]), f32(1) / mass[j]
        for y in range(S):
            for j in range(S * A):
                rows[y, j] *= mass[j]
        values[:] = 0
        for h in range(H - 1, -1, -1):
            for j in range(S * A):
                q[0, j] = drawn[j]
            for y in range(0, S - 1, 2):
                first, second = values[y], values[y + 1]
                for j in range(S * A):
                    q[0, j] += rows[y, j] * first + rows[y + 1, j] * second
            for j in range(S * A * (S & 1)):
                q[0, j] += rows[S - 1, j] * values[S - 1]
            for state in range(S):
                values[state], policy[h, state] = _best(q, 0, state, A)
        regret += _error(world, policy, spare)
        s = u32(0)
        for h in range(H):
            pair = u32(s * A + policy[h, s])
            rng, _, s = _move(world, rng, pair)
            counts[s, pair] += f32(1)
            visits[pair] += f32(1)
            sums[pair] += paid[pair]
    return regret


@serial
def _value_iteration(world, randomised, scale, rng, steps):
    """RLSVI with counts per step if `randomised`, else UCBVI with pooled counts and Hoeffding's bonus."""
    successors, _, _, reward, H, _ = world
    (S, A), K, paid, T = reward.shape, successors.shape[1], reward.ravel(), H if randomised else 1
    counts, visits, sums = np.zeros((T, S * A, K), f32), np.zeros((T, S * A), f32), np.zeros((T, S * A))
    share, mean, width = np.zeros((T, S * A), f32), np.zeros((T, S * A), f32), np.full((T, S * A), 1, f32)
    q = np.full((1 if randomised else H, S * A), H, f32)
    policy, values, spare, regret = np.zeros((H, S), np.uint8), np.zeros(S, f32), np.zeros((2, S), f32), 0.0
    if not randomised:
        mean[:] = H
    for episode in range(1, steps + 1):
        deviation = f32(scale * np.sqrt(S * H**3 * np.log(2 * H * S * A * episode) / 2))
        values[:] = 0
        for h in range(H - 1, -1, -1):
            seen = counts[h if randomised else 0]
            if randomised:
                for j in range(S * A):
                    rng, x = _normal(rng)
                    ahead = share[h, j] * _ahead(seen, successors, j, values)
                    q[0, j] = mean[h, j] + ahead + deviation * width[h, j] * x
            else:
                for j in range(S * A):
                    q[h, j] = min(q[h, j], mean[0, j] + share[0, j] * _ahead(seen, successors, j, values))
            for state in range(S):
                values[state], policy[h, state] = _best(q, 0 if randomised else h, state, A)
        regret += _error(world, policy, spare)
        s = u32(0)
        for h in range(H):
            pair, at = u32(s * A + policy[h, s]), h if randomised else 0
            rng, slot, s = _move(world, rng, pair)
            counts[at, pair, slot] += f32(1)
            n = visits[at, pair] = visits[at, pair] + f32(1)
            sums[at, pair] += paid[pair]
            share[at, pair], mean[at, pair] = f32(1) / n, sums[at, pair] / n
            if randomised:
                width[at, pair] = f32(1) / np.sqrt(n + f32(1))
            else:
                mean[at, pair] += scale * f32(H) / np.sqrt(n)
    return regret


METHODS = ("q_learning", "ucbmq", "epsilon_greedy", "psrl", "rlsvi", "learning_ucbvi")


@parallel
def _regrets(world, method, setting, runs, steps):
    result = np.zeros(runs)
    for run in prange(runs):
        if method < 2:
            result[run] = _model_free(world, method == 1, setting, _seeded(run), steps)
        elif method == 2:
            result[run] = _epsilon_greedy(world, setting, _seeded(run), steps)
        elif method == 3:
            result[run] = _psrl(world, _seeded(run), steps)
        else:
            result[run] = _value_iteration(world, method == 4, setting, _seeded(run), steps)
    return result


def regrets(method, world, setting, runs, steps):
    """Each run's regret. `setting` is the scale, or epsilon."""
    return _regrets(world, METHODS.index(method), f32(setting), runs, steps)
