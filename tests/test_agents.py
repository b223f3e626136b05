"""Agents, the loop that plays them, and the baselines: against their authors' code and float64 transcriptions."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import quiet_sweep
from scipy import stats

import jaxudrl as ju
from jaxudrl._ops import paths, variates
from jaxudrl._ops.arrays import for_each
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.packing import unpacked
from jaxudrl._tracing.target import tracing_for
from jaxudrl.cli import main
from jaxudrl.explore import Agent, Episode, model_based, model_free
from jaxudrl.explore.targets import Target, world_of

KEY, HERE = jax.random.key(0), Path(__file__).parent
H, S, A, GAMMA = 4, 9, 3, 0.8


def every_feature(seed=0):
    """A sparse kernel per step, missing actions, a discount, and coins for rewards."""
    rng = np.random.default_rng(seed)
    weights = rng.random((H, S, A, S))
    weights *= weights >= np.sort(weights)[..., -2:-1]
    available = np.arange(A) != np.arange(S)[:, None] % (A + 1)
    kernel, reward = weights / weights.sum(-1, keepdims=True), rng.random((H, S, A))
    return ju.MDP(kernel, H, reward, available=available, discount=GAMMA, reward_noise="bernoulli")


MDP = every_feature()
P, R, ALLOWED = np.asarray(MDP.transition, float), np.asarray(MDP.reward, float), MDP.available
UNIFORM = np.broadcast_to(ALLOWED / ALLOWED.sum(1, keepdims=True), (H, S, A))
LEFT = np.cumsum(GAMMA ** np.arange(H))[::-1]


def masked(q):
    return np.where(ALLOWED, q, -np.inf)


def error_of(policy, reward=R):
    """Of `[..., H, S]` actions, or of float probabilities."""
    rules = policy if policy.dtype.kind == "f" else np.eye(A)[policy]
    best, own = np.zeros(S), np.zeros((*rules.shape[:-3], S))
    for h in reversed(range(H)):
        best = masked(reward[h] + GAMMA * P[h] @ best).max(1)
        own = (rules[..., h, :, :] * (reward[h] + GAMMA * np.einsum("say,...y->...sa", P[h], own))).sum(-1)
    return best[0] - own[..., 0]


def rollouts(rng, policies):
    """One episode for each of `[N, H, S]` actions."""
    states, actions, rewards = [np.zeros(len(policies), int)], [], []
    for h in range(H):
        s, a = states[-1], policies[np.arange(len(policies)), h, states[-1]]
        states.append((P[h, s, a].cumsum(1)[:, :-1] <= rng.random((len(s), 1))).sum(1))
        actions.append(a)
        rewards.append(1.0 * (rng.random(len(s)) < R[h, s, a]))
    return [np.stack(x, 1) for x in (states, actions, rewards)]


def random_actions(rng, count):
    return masked(rng.random((count, H, S, A))).argmax(-1)


def agent_of(factory, monkeypatch, *args, **kwargs):
    for module in (model_free, model_based):
        monkeypatch.setattr(module, "played", lambda _, agent, *__, **___: agent)
    return factory(*args, **kwargs)


def fed(agent, episodes):
    batch = Episode(*(x.astype(kind) for x, kind in zip(episodes, ("int32", "int32", "float32"), strict=True)))
    return jax.jit(lambda: jax.lax.scan(lambda state, x: (agent.update(state, x), None), agent.init(KEY), batch)[0])()


def assert_same_mean(ours, theirs):
    error = np.sqrt(ours.var(0, ddof=1) / len(ours) + theirs.var(0, ddof=1) / len(theirs))
    assert (abs(ours.mean(0) - theirs.mean(0)) <= 4 * error + 1e-4 * theirs.mean(0)).all()


@pytest.mark.parametrize("name", ["q_learning", "ucbmq", "psrl"])
def test_the_defaults_match_the_authors_code(name):
    data = np.load(HERE / "data/baselines_river_swim.npz")
    mdp, steps = ju.MDP(data["transition"], int(data["horizon"]), data["reward"]), data[f"{name}_episodes"]
    result = quiet_sweep(lambda: getattr(ju.explore, name)(mdp), {}, seeds=128, steps=int(steps[-1]), record=steps)
    assert_same_mean(result.regret.values.astype(float), data[f"{name}_regret"])


class Transcription:
    """The model-free rules, one step at a time."""

    def __init__(self, rule, scale):
        self.rule, self.scale, self.t = rule, scale, np.zeros((H, S, A))
        self.q = masked(self.t + (LEFT[0] if rule == "paper" else 0))
        self.upper = self.q + (LEFT[:, None, None] if rule in ("practical", "momentum") else 0)
        self.v = np.vstack([self.upper.max(-1), np.zeros(S)])
        self.u = np.zeros((H, S, A, S)) + LEFT[:, None, None, None]

    def learn(self, states, actions, rewards):
        for h, (s, a, r, y) in enumerate(zip(states, actions, rewards, states[1:], strict=False)):
            t = self.t[h, s, a] = self.t[h, s, a] + 1
            ahead, b = GAMMA * self.v[h + 1], min(self.scale / np.sqrt(t) + LEFT[h] / t, LEFT[h])
            if self.rule == "momentum":
                g = H * (t - 1) / (t * (H + t))
                self.q[h, s, a] += (r + ahead[y] - self.q[h, s, a]) / t + g * (ahead[y] - self.u[h, s, a, y])
                self.u[h, s, a] += (1 / t + g) * (ahead - self.u[h, s, a])
            else:
                inside = self.scale * np.sqrt(H**3 * np.log(S * A * 100 * H / 0.1) / t) * (self.rule == "paper")
                self.q[h, s, a] += (H + 1) / (H + t) * (r + ahead[y] + inside - self.q[h, s, a])
            self.upper[h, s, a] = self.q[h, s, a] + b * (self.rule in ("practical", "momentum"))
            cap = {"practical": LEFT[h], "paper": LEFT[0], "momentum": self.v[h, s], "epsilon": np.inf}[self.rule]
            self.v[h, s] = np.clip(self.upper[h, s].max(), 0, cap)


@pytest.mark.parametrize(
    ("rule", "factory", "options"),
    [
        ("practical", ju.explore.q_learning, {}),
        ("paper", ju.explore.q_learning, {"form": "paper", "episodes": 100}),
        ("momentum", ju.explore.ucbmq, {}),
        ("epsilon", ju.explore.epsilon_greedy, {}),
    ],
)
def test_model_free_updates_match_their_transcriptions(rule, factory, options, monkeypatch):
    rng, oracle = np.random.default_rng(1), Transcription(rule, 0.03)
    episodes = rollouts(rng, random_actions(rng, 300))
    for episode in zip(*episodes, strict=True):
        oracle.learn(*episode)
    agent = agent_of(factory, monkeypatch, MDP, 0.03, **options)
    state = fed(agent, episodes)
    assert_allclose(state.q, oracle.q, atol=2e-5)
    if rule == "epsilon":
        best = oracle.q == oracle.q.max(-1, keepdims=True)
        assert_allclose(state.probabilities, 0.97 * best / best.sum(-1, keepdims=True) + 0.03 * UNIFORM, atol=1e-6)
    else:
        chosen = np.take_along_axis(oracle.upper, np.asarray(state.actions)[..., None], -1)[..., 0]
        assert_allclose(chosen, oracle.upper.max(-1), atol=2e-5)
        assert_allclose(agent.values(state), oracle.v[0], atol=2e-5)


def planned(name, rng, counts, paid, episode, previous):
    """The `[N, H, S, A]` Q of a model-based baseline."""
    n, q, values = counts.sum(-1), np.zeros(paid.shape), np.zeros((len(paid), S))
    kernel, reward = counts / np.maximum(n, 1)[..., None], paid / np.maximum(n, 1)
    if name == "psrl":
        kernel = rng.gamma(1 + counts)
        kernel, reward = kernel / kernel.sum(-1, keepdims=True), rng.normal(paid / (1 + n), 0.5 / np.sqrt(1 + n))
    elif name == "rlsvi":
        reward = rng.normal(reward, 0.01 * np.sqrt(S * H**3 * np.log(2 * H * S * A * episode) / 2 / (n + 1)))
    else:
        reward = np.where(n > 0, reward + 0.1 * H / np.sqrt(np.maximum(n, 1)), np.inf)
    for h in reversed(range(H)):
        q[:, h] = masked(
            np.minimum(reward[:, h] + GAMMA * np.einsum("nsay,ny->nsa", kernel[:, h], values), previous[:, h])
        )
        values = q[:, h].max(-1)
    return q


@pytest.mark.parametrize(
    ("name", "setting"), [("psrl", 0.5), ("rlsvi", 0.01), ("learning_ucbvi", ju.bonuses.hoeffding(0.1))]
)
def test_model_based_regrets_match_their_transcriptions(name, setting):
    rng, runs, record = np.random.default_rng(2), 256, [1, 10, 40]
    counts, paid, errors = np.zeros((runs, H, S, A, S)), np.zeros((runs, H, S, A)), []
    ceiling = np.full(paid.shape, LEFT[0] if name == "learning_ucbvi" else np.inf)
    for episode in range(1, 41):
        q = planned(name, rng, counts, paid, episode, ceiling)
        ceiling = q if name == "learning_ucbvi" else ceiling
        errors.append(error_of(q.argmax(-1)))
        states, actions, rewards = rollouts(rng, q.argmax(-1))
        pairs = np.arange(runs)[:, None], np.arange(H), states[:, :-1], actions
        counts[*pairs, states[:, 1:]] += 1
        paid[pairs] += rewards
    result = quiet_sweep(lambda: getattr(ju.explore, name)(MDP, setting), {}, seeds=1024, steps=40, record=record)
    assert_same_mean(result.regret.values.astype(float), np.cumsum(errors, 0).T[:, np.subtract(record, 1)])


def test_with_sure_rewards_learning_ucbvi_is_ucbvi_in_the_users_units():
    mdp, bonus = ju.envs.random_mdp(5, 2, 3), ju.bonuses.hoeffding(0.1)
    mdp = mdp.replace(reward=7 * np.asarray(mdp.reward) - 3)
    ours, known = (ju.run(method(mdp, bonus), KEY, 60)[1] for method in (ju.explore.learning_ucbvi, ju.explore.ucbvi))
    assert ours.keys() == known.keys()
    for metric, values in known.items():
        assert_allclose(ours[metric], values, rtol=1e-4, atol=1e-4, err_msg=metric)


@pytest.mark.parametrize("name", ["q_learning", "ucbmq", "epsilon_greedy", "psrl", "rlsvi", "learning_ucbvi"])
def test_no_agent_depends_on_the_true_support_or_mean_reward(name, monkeypatch):
    sparse = ju.MDP(P[0], H, R[0])
    dense = ju.MDP(np.full((S, A, S), 1 / S), H, 1 - R[0])
    rng, states = np.random.default_rng(3), [np.zeros(60, int)]
    actions = rng.integers(A, size=(60, H))
    for h in range(H):
        states.append((P[0, states[-1], actions[:, h]].cumsum(1)[:, :-1] <= rng.random((60, 1))).sum(1))
    episodes, setting = (np.stack(states, 1), actions, rng.random((60, H))), 0.1
    setting = ju.bonuses.hoeffding(setting) if name == "learning_ucbvi" else setting
    agents = [agent_of(getattr(ju.explore, name), monkeypatch, mdp, setting) for mdp in (sparse, dense)]
    first, second = (jax.jit(agent.policy)(KEY, fed(agent, episodes)) for agent in agents)
    assert_array_equal(first, second)
    assert len(np.unique(first if first.ndim == 2 else first.argmax(-1))) == A


def test_dirichlet_draws_have_beta_marginals_at_every_scale():
    counts = np.array([[0, 1, 7, 10**9], [0, 0, 2, 10**9], [0, 0, 40, 0], [0, 0, 0, 3 * 10**8]], np.int32)[:, None]
    draws = jax.jit(jax.vmap(lambda key: variates.dirichlet(key, Kernel(counts), np.float32)))(
        jax.random.split(KEY, 20_000)
    )
    shapes = 1.0 + counts[:, 0]
    for state, pair in np.ndindex(4, 4):
        marginal = stats.beta(shapes[state, pair], shapes[:, pair].sum() - shapes[state, pair])
        assert stats.kstest(np.asarray(draws[:, state, 0, pair], float), marginal.cdf).pvalue > 1e-4
    assert stats.kstest(variates.normal(KEY, (50_001,), np.float32), "norm").pvalue > 1e-4


def test_the_plain_forms_draw_and_pool_alike():
    def results():
        sums = paths.pooled(jnp.array([2, 0, 2]), jnp.array([1.0, 2.0, 4.0]), 4)
        return variates.normal(KEY, (50_000,), np.float32), sums

    with tracing_for("plain"):
        plain = results()
    for ours, theirs in zip(results(), plain, strict=True):
        assert_allclose(ours, theirs, rtol=2e-3, atol=1e-6)  # The plain form squares numbers that are nearly one.
    assert_array_equal(plain[1], [2, 0, 5, 0])


def recorder(policy):
    """It keeps its last episode."""
    first = Episode(jnp.zeros(H + 1, int), jnp.zeros(H, int), jnp.zeros(H))
    return Agent(
        lambda _: (first, jnp.asarray(policy)), lambda _, state: state[1], lambda state, seen: (seen, state[1])
    )


def test_both_regrets_are_the_policys_and_rewards_come_as_paid():
    def build(charge):
        return ju.explore.online(MDP, recorder(UNIFORM), regret=charge)

    result = quiet_sweep(build, {"charge": ["exact", "path"]}, seeds=2000, steps=5, record=[5], states=True)
    exact, path = result.regret.values[..., 0].astype(float)
    assert_allclose(exact, 5 * error_of(UNIFORM), rtol=1e-5)
    assert_allclose(result.error, error_of(UNIFORM), rtol=1e-5)
    assert path.std() > 0.1
    assert_same_mean(path, exact)
    seen = ju.final_states(result.sel(charge="exact")).agent[0]
    assert set(np.unique(seen.rewards)) == {0, 1}
    assert_same_mean(seen.rewards, R[np.arange(H), seen.states[:, :-1], seen.actions])


def test_a_hidden_reward_is_zero_and_the_counts_can_be_planned_on():
    state, metrics = ju.run(ju.explore.online(MDP, recorder(UNIFORM), hide_reward=True), KEY, 500, [500])
    assert not state.agent[0].rewards.any()
    assert state.counts.visits.sum() == 500 * H
    policy = ju.explore.plan(MDP, state.counts, bonus=None).policy
    assert_allclose(metrics["planning_error"], error_of(np.asarray(policy)), atol=1e-6)


@pytest.mark.parametrize("regret", ["exact", "path"])
def test_invalid_policies_give_nan(regret):
    def regrets(policies):
        run = lambda policy: ju.run(ju.explore.online(MDP, recorder(policy), regret=regret), KEY, 2)[0]  # noqa: E731
        return np.isnan(jax.jit(jax.vmap(run))(np.stack(policies)).regret.value).tolist()

    good = np.broadcast_to(ALLOWED.argmax(1), (H, S))
    assert regrets([good, 0 * good, good + A, good - A]) == [False, True, True, True]
    assert regrets([UNIFORM, 0 * UNIFORM + 1 / A, UNIFORM / 2]) == [False, True, True]


@pytest.mark.parametrize("target", ["cpu", "plain"])
def test_actions_out_of_range_are_found(target):
    with tracing_for(target):
        found = [bool(paths.in_range(jnp.array([[0, 2], [action, 1]]), 3)[1]) for action in (-1, 0, 2, 3)]
    assert found == [False, True, True, False]


def test_invalid_traced_settings_give_nan():
    mdp, explore = ju.envs.chain(2, horizon=2), ju.explore

    def first_metrics(x):
        simple = (explore.q_learning, explore.ucbmq, explore.epsilon_greedy, explore.psrl, explore.rlsvi)
        methods = [method(mdp, x) for method in simple] + [explore.learning_ucbvi(mdp, ju.bonuses.hoeffding(x))]
        methods += [explore.ucb_zero(mdp, 5, x), explore.rf_rl_explore(mdp, 1, x)]
        return jnp.stack([method.metrics(method.init(KEY))["error"] for method in methods])

    found = jax.jit(first_metrics)
    assert np.isnan(found(-1.0)).all()
    assert np.isfinite(found(0.5)).all()


def test_mistakes_are_named():
    def run(policy, update=lambda state, _: state):
        return ju.run(ju.explore.online(MDP, Agent(lambda _: (), lambda *_: policy, update)), KEY, 1)

    episode = Episode(np.zeros(H + 1, int), np.zeros(H, int), np.zeros(H))
    for call, message in [
        (lambda: ju.explore.online(MDP, ju.explore.q_learning), "agent must be"),
        (lambda: ju.explore.q_learning(MDP, regret="sampled"), "Choose from: exact, path"),
        (lambda: ju.explore.q_learning(MDP, form="paper"), "needs episodes"),
        (lambda: ju.explore.epsilon_greedy(MDP, 2), r"epsilon is 2"),
        (lambda: run(np.zeros((S, H), int)), "swapped"),
        (lambda: run(np.zeros((H, S), int)), "not available"),
        (lambda: episode.add(np.zeros((H, S), int), 0.5), "float table"),
        (lambda: episode.read(np.zeros((S, A))), "H = 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_the_manuals_agent_is_the_built_in_in_twenty_lines():
    code, scope = re.search(r"```python\n(.*?)```", (HERE.parent / "docs/agents.md").read_text("utf-8"), re.S)[1], {}
    exec(code, scope)
    assert len(code[code.index("def q_learning") :].splitlines()) <= 20
    mdp = ju.envs.random_mdp(4, 3, 5)
    methods = ju.explore.online(mdp, scope["q_learning"](mdp)), ju.explore.q_learning(mdp)
    assert_allclose(*(ju.run(method, KEY, 300)[1]["regret"] for method in methods), rtol=1e-5)


@pytest.mark.parametrize("places", [5, 40])
@pytest.mark.parametrize("target", ["cpu", "plain"])
def test_tables_along_a_path_in_lanes(places, target):
    rng = np.random.default_rng(4)
    tables, new = rng.normal(size=(8, H, places, 2)).astype(np.float32), rng.normal(size=(8, H, 2)).astype(np.float32)
    index = rng.integers(places, size=(8, H)).astype(np.int32)

    def operations(table, index, new):
        ahead = paths.read_ahead(table[..., 0], index[:, None])
        return paths.read(table, index), paths.add(table, index, new), paths.write(table, index, new), ahead

    with tracing_for(target):
        read, added, written, ahead = jax.jit(lambda *args: for_each(operations, *args))(tables, index, new)
    at = np.arange(8)[:, None], np.arange(H), index
    assert_array_equal(read, tables[at])
    assert_array_equal(ahead[..., 0], np.pad(tables[:, 1:, :, 0], ((0, 0), (0, 1), (0, 0)))[at])
    tables[at] += new
    assert_array_equal(added, tables)
    tables[at] = new
    assert_array_equal(written, tables)


def test_errors_in_lanes_where_the_actions_share_their_successors():
    mdp = ju.envs.gridworld("S...\n....\n....\n...G", 8, slip=0.2)
    world, policies = world_of(mdp), np.random.default_rng(7).integers(4, size=(8, 8, 16), dtype=np.int32)
    assert world.kernel.successors.shape[1] == 1
    gaps = Target.of(world, mdp, None).gaps
    found = jax.jit(lambda batch: for_each(lambda policy: world.error(gaps, policy), batch))(policies)
    values = [ju.dp.evaluate(mdp, policy).values[0, 0] for policy in policies]
    assert_allclose(found, ju.dp.solve(mdp).values[0, 0] - np.array(values), rtol=1e-5)


def test_the_public_pieces():
    q, keys = np.array([1.0, 3.0, 3.0, 4.0]), jax.random.split(KEY, 4000)
    assert ju.explore.greedy(q[:3]) == (3, 1)
    values, actions = jax.vmap(lambda key: ju.explore.greedy(q, key, q < 4))(keys)
    assert (values == 3).all()
    assert_allclose(np.bincount(actions) / 4000, [0, 0.5, 0.5], atol=0.032)
    drawn = ju.explore.draw(KEY, np.tile([0.25, 0, 0.75], (4000, 1)))
    assert_allclose(np.bincount(drawn) / 4000, [0.25, 0, 0.75], atol=0.028)

    model = ju.explore.Estimator(MDP)
    episodes = jax.tree.map(np.asarray, jax.jit(jax.vmap(lambda key: ju.explore.play(key, MDP, UNIFORM)))(keys[:200]))
    seen = fed(Agent(lambda _: model.empty(), None, model.add), episodes)
    counts, paid = np.zeros((H, S, A, S)), np.zeros((H, S, A))
    np.add.at(counts, (np.arange(H), episodes.states[:, :-1], episodes.actions, episodes.states[:, 1:]), 1)
    np.add.at(paid, (np.arange(H), episodes.states[:, :-1], episodes.actions), episodes.rewards)
    n = np.maximum(counts.sum(-1), 1)
    assert not counts[P == 0].any()
    assert (jax.jit(lambda x: model.optimistic(seen, lambda _: x).actions)(np.nan) == -1).all()
    assert_array_equal(ju.explore.transition_counts(model.counts(seen)), counts)
    assert_array_equal(model.visits(seen), counts.sum(-1))
    assert_allclose(model.mean_rewards(seen), paid / n, rtol=1e-6)
    assert_allclose(model.expect(seen, R[0, :, 0], 2), counts[2] @ R[0, :, 0] / n[2], rtol=1e-5)
    expected = planned("ucbvi", None, counts[None], paid[None], 1, np.full((1, H, S, A), LEFT[0]))[0]
    assert_allclose(jax.jit(lambda: model.optimistic(seen, ju.bonuses.hoeffding(0.1)).q)(), expected, rtol=1e-5)


def test_ucb_zero_matches_its_transcription_now_and_for_later_rewards():
    later = np.random.default_rng(5).random((2, H, S, A))
    state, metrics = ju.run(ju.explore.ucb_zero(MDP, 100, 0.003, rewards=later, history=110), KEY, 100, [100])
    explorer, learners = Transcription("paper", 0.006), [Transcription("paper", 0.003) for _ in range(3)]
    sums = np.zeros(3)
    for states, actions in zip(np.asarray(state.history.states[:100]), np.asarray(state.history.actions), strict=False):
        pairs = np.arange(H), states[:-1], actions
        assert_allclose(explorer.q[pairs], explorer.q[pairs[:2]].max(-1), atol=1e-5)
        explorer.learn(states, actions, np.zeros(H))
        for number, (learner, reward) in enumerate(zip(learners, [R, *later], strict=True)):
            sums[number] += error_of(learner.q.argmax(-1), reward)
            learner.learn(states, actions, reward[pairs])
    assert_allclose([metrics["mixture_error"][0], *metrics["mixture_errors"][0]], sums / 100, rtol=1e-4)
    assert_allclose(metrics["exploration_value"], explorer.v[0, 0], rtol=1e-5)
    mixture = ju.explore.plan_ucb_zero(MDP, state, later, 100, 0.003, policies=True)
    assert_allclose(mixture.error, sums[1:] / 100, rtol=1e-4)
    assert_allclose(error_of(np.asarray(mixture.policies[1, :100]), later[1]).mean(), sums[2] / 100, rtol=1e-4)
    assert (mixture.policies[:, 100:] == -1).all()


def test_rf_rl_explore_matches_its_transcription():
    rng, runs, per_goal, later = np.random.default_rng(6), 256, 4, 50
    run, kept = np.arange(runs), []
    for when, where in np.ndindex(H, S):
        counts = np.zeros((runs, H, S, A, S), np.float32)
        for _ in range(per_goal):
            policy, values = random_actions(rng, runs), np.tile(np.eye(S)[where], (runs, 1))
            for h in reversed(range(when)):
                n = np.maximum(counts[:, h].sum(-1), 1e-9)
                q = masked(np.minimum(1, 0.1 / np.sqrt(n) + np.einsum("nsay,ny->nsa", counts[:, h], values) / n))
                values, policy[:, h] = q.max(-1), (q + 1e-7 * rng.random(q.shape)).argmax(-1)
            states, actions, _ = rollouts(rng, policy)
            counts[run[:, None], np.arange(H), states[:, :-1], actions, states[:, 1:]] += 1
            kept.append(policy)
    visits, kept = np.zeros((runs, H, S, A)), np.stack(kept)
    for number in rng.integers(len(kept), size=(later, runs)):
        policy, goal = kept[number, run], (run, *np.divmod(number // per_goal, S))
        policy[goal] = random_actions(rng, runs)[goal]
        states, actions, _ = rollouts(rng, policy)
        visits[run[:, None], np.arange(H), states[:, :-1], actions] += 1

    build, steps = lambda: ju.explore.rf_rl_explore(MDP, per_goal, 0.1), len(kept) + later
    state = ju.final_states(quiet_sweep(build, {}, seeds=runs, steps=steps, record=[steps], states=True))
    assert (state.counts.visits.sum((2, 3)) == later).all()
    assert_same_mean(state.counts.visits.sum(-1), visits.sum(-1))
    ours = np.asarray(jnp.vectorize(lambda row: unpacked(row, A, (H, S)), signature="(w)->(h,s)")(state.kept))
    assert_same_mean(reach(ours), reach(kept.swapaxes(0, 1)))


def reach(policies):
    """For `[N, goals * per_goal, H, S]` policies, the mean chance that each goal's last one reaches it."""
    last = policies[:, policies.shape[1] // (H * S) - 1 :: policies.shape[1] // (H * S)].reshape(-1, H, S, H, S)
    mass, found = np.tile(np.eye(S)[0], (len(last), H, S, 1)), 0
    for h in range(H):
        found += mass[:, h].diagonal(axis1=1, axis2=2).sum(1)
        mass = np.einsum("ntgs,ntgsy->ntgy", mass, P[h, np.arange(S), last[:, :, :, h]])
    return found / (H * S)


def test_the_command_line_knows_the_new_methods(capsys):
    assert main(["list"]) == 0
    listed = capsys.readouterr().out
    for name in [
        "q_learning",
        "ucbmq",
        "psrl",
        "rlsvi",
        "epsilon_greedy",
        "learning_ucbvi",
        "ucb_zero",
        "rf_rl_explore",
    ]:
        assert f"  {name} " in listed


def test_greedy_takes_infinite_values():
    q = np.array([[np.inf, 1, 0], [1, np.inf, np.inf], [-np.inf, -np.inf, -np.inf], [-2, -1, -1]])
    assert ju.explore.greedy(q)[1].tolist() == [0, 1, 0, 1]
    assert ju.explore.greedy(q, None, [False, True, True])[1].tolist() == [1, 1, 1, 1]
    assert set(ju.explore.greedy(np.tile(q[1], (50, 1)), KEY)[1].tolist()) == {1, 2}


def test_an_episode_refuses_a_table_that_is_too_small():
    mdp, swapped = ju.envs.chain(4, horizon=5), jnp.zeros((5, 2, 4), int)
    agent = ju.explore.Agent(lambda _: swapped, lambda *_: np.ones((5, 4), int), lambda n, path: path.add(n, 1))
    with pytest.raises(ValueError, match="S at least 4"):
        ju.run(ju.explore.online(mdp, agent), KEY, 1)
    with pytest.raises(ValueError, match="S at least 4"):
        Episode(np.array([0, 1, 2, 3, 3, 3]), np.ones(5, int), np.zeros(5)).read(swapped)


def test_an_estimators_swept_state_keeps_its_meaning():
    def mdp(slip):
        """At any slip the longest row has three successors, but a slip comes first in the other row's list."""
        to = [np.roll(np.eye(20), shift, 1) for shift in range(6)]
        return ju.MDP(jnp.stack([sum(to[:3]) / 3, (1 - slip) * (to[4] + to[5]) / 2 + slip * to[3]], 1), 4)

    def build(slip):
        model = ju.explore.Estimator(mdp(slip))
        return ju.explore.online(mdp(slip), ju.explore.Agent(lambda _: model.empty(), lambda *_: ones, model.add))

    ones, model = np.ones((4, 20), int), ju.explore.Estimator(mdp(0.0))
    seen = ju.final_states(quiet_sweep(build, {"slip": [0.0, 0.2]}, steps=9, states=True).sel(slip=0, seed=0)).agent
    counts = np.asarray(ju.explore.transition_counts(model.counts(seen)))
    assert counts[np.asarray(mdp(0.0).transition) > 0].sum() == 9 * 4
    with pytest.raises(ValueError, match="other possible transitions"):
        model.expect(seen, np.ones(20))
    assert np.isnan(jax.jit(model.expect)(seen, np.ones(20))).all()


def test_an_estimator_refuses_what_it_would_misread():
    mdp = ju.MDP(np.eye(12)[:, None].repeat(2, 1), 1, np.tile([5.0, 10.0], (12, 1)))
    model = ju.explore.Estimator(mdp)
    with pytest.raises(ValueError, match="must be of this MDP"):
        model.add(model.empty(), Episode(np.array([0, 5]), np.array([0]), np.zeros(1)))
    seen = model.add(model.empty(), ju.explore.play(KEY, mdp, np.zeros(12, int)))
    for reward in (None, mdp.reward):
        with pytest.raises(ValueError, match="needs rewards on"):
            model.optimistic(seen, None, reward=reward)


def test_a_plan_on_counts_per_step_knows_their_arrivals_and_is_void_after_nan():
    mdp, counts = ju.MDP(np.ones((1, 2, 1)), 2, [[1.0, 0.0]]), np.array([3, 4] * 2).reshape(2, 1, 2, 1)
    if_seven = lambda seen: jnp.where(seen.next_visits[0] == 7, 0, jnp.nan)  # noqa: E731
    assert ju.explore.plan(mdp, counts, bonus=if_seven, per_step=True).policy.tolist() == [[0], [0]]
    assert ju.explore.plan(mdp, 2 * counts, bonus=if_seven, per_step=True).policy.tolist() == [[-1], [-1]]
