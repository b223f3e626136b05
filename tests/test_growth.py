"""A store grows with the study, and equals one fresh sweep."""

import itertools
import os
import shutil
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from oracles import quiet_sweep
from walks import Stop, counter, prepared, walk

import jaxudrl as ju
from jaxudrl._ops.kernel import Kernel
from jaxudrl.sweeps import grid, growth

DRIFTS = [0.0, 0.25, 0.5]
WIDE = {"chunk_size": 4, "save_every": 1e-9}  # One width, so that all these tests share a compilation.


def sweep(path, drifts=DRIFTS, seeds=4, steps=8, **options):
    return quiet_sweep(walk, {"drift": drifts}, seeds=seeds, steps=steps, path=path, **WIDE | options)


def assert_close(found, expected):
    xr.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("order", list(itertools.permutations(["drifts", "seeds", "steps"])), ids="-".join)
def test_grown_in_any_order_and_stopped_on_the_way_it_repeats_no_run(order, tmp_path, turns):
    call, last = {"drifts": [0.25], "seeds": 2, "steps": 3}, {"drifts": DRIFTS, "seeds": 4, "steps": 8}
    states = order[0] == "steps"
    sweep(tmp_path, **call, states=states)
    for name in order:
        call[name] = last[name]
        turns.stop_after(2)
        with pytest.raises(Stop):  # The next call grows a store that is still unfinished.
            sweep(tmp_path, **call, states=states)
    turns.stop_after(np.inf)
    done = int(ju.load(tmp_path).reached.clip(0).sum())
    assert done > 2 * 3
    turns.reset()
    result = sweep(tmp_path, states=states)
    assert turns.steps == 3 * 4 * 8 - done
    assert_close(result, sweep(None, states=states))
    assert not states or (ju.final_states(result)["n"] == 8).all()
    xr.testing.assert_identical(ju.load(tmp_path), result)
    assert not list(tmp_path.glob("*.partial"))


def test_any_calls_leave_the_sum_of_what_they_computed(tmp_path, turns):
    rng, fresh = np.random.default_rng(0), sweep(None)
    known = xr.zeros_like(fresh.position, bool)
    for _ in range(12):
        drifts, seeds = (rng.permutation(values)[: rng.integers(1, 4)] for values in (DRIFTS, range(4)))
        steps = int(rng.integers(1, 9))
        part = {"drift": drifts, "seed": seeds, "step": np.unique(rng.integers(0, steps + 1, 3))}
        assert_close(sweep(tmp_path, drifts, seeds, steps, record=part["step"]), fresh.sel(part))
        known.loc[part] = True
        stored = ju.load(tmp_path).reindex_like(fresh).position.reset_coords(drop=True)
        assert (stored.notnull() >= known).all()
        assert_close(stored, fresh.position.where(stored.notnull()))


def test_fewer_values_seeds_or_steps_only_read(tmp_path, turns):
    whole = sweep(tmp_path, states=True)
    written, _ = (tmp_path / "result.nc").stat().st_mtime_ns, turns.reset()
    part = sweep(tmp_path, [0.5, 0.0], [3, 1], 5, record=[2, 5])
    xr.testing.assert_equal(part, whole[["count", "position"]].sel(drift=[0.5, 0.0], seed=[3, 1], step=[2, 5]))
    xr.testing.assert_equal(sweep(tmp_path, [0], states=True), whole.sel(drift=[0]))  # Whole numbers, of a float axis.
    assert (part.attrs["steps"], turns.steps, (tmp_path / "result.nc").stat().st_mtime_ns) == (5, 0, written)


def test_what_no_state_leads_to_is_repeated_and_the_bar_says_so(tmp_path, turns, capsys):
    def call(**options):
        turns.reset()
        result = ju.sweep(walk, {"drift": DRIFTS}, seeds=4, path=tmp_path, **WIDE | options)
        taken, shown = turns.steps, capsys.readouterr().err
        assert_close(result, sweep(None, **options))
        return taken // 12, "12 repeated" in shown

    assert call(steps=4, record=[4], keep_states=False) == (4, False)
    assert call(steps=6, record=[4, 6]) == (6, True)
    assert call(steps=8, record=[4, 7]) == (2, False)
    assert call(steps=8, record=[4], states=True) == (0, False)
    assert call(steps=8, record=[2]) == (8, True)
    assert call(steps=3, record=[2], states=True) == (3, True)
    assert_close(ju.load(tmp_path), sweep(None, record=[2, 4, 6, 7], states=True))


@pytest.mark.parametrize(("limit", "steps", "kept"), [(0, 1, False), (0, 20, True), (10**4, 1, True)])
def test_states_are_kept_if_small_beside_the_result_or_under_the_limit(
    limit, steps, kept, tmp_path, turns, monkeypatch
):
    monkeypatch.setattr(growth, "KEPT_STATE_BYTES", limit)
    for more in (0, 1):
        turns.reset()
        quiet_sweep(lambda: walk(size=30), steps=steps + more, path=tmp_path)
    assert turns.steps == (1 if kept else steps + 1)


def test_the_default_record_never_makes_runs_repeat(tmp_path, capsys):
    lengths = [3, 500, 501, 800, 801, 2000, 4000, 7777, 20_000, 10**6]
    for short, long in itertools.combinations(lengths, 2):
        record = grid.default_record(long)
        assert set(record[record <= short]) <= set(grid.default_record(short))
    for steps in (800, 2000, 9000, 3000):
        result = ju.sweep(counter, {"rate": [1.0]}, steps=steps, path=tmp_path)
        assert_array_equal(result.x.squeeze(), result.step)
        assert result.step[-1] == steps
    assert "repeated" not in capsys.readouterr().err


def test_a_value_that_makes_a_sparse_kernel_denser(tmp_path, turns):
    chain = ju.envs.chain(9, 3, 0.2)

    def build(noise):
        mdp = ju.MDP((1 - noise) * chain.transition + noise / 9, 3, chain.reward)
        learner = ju.explore.ucbvi(mdp, ju.bonuses.hoeffding(0.1))
        return replace(learner, metrics=lambda state: {"regret": learner.metrics(state)["regret"]})

    def call(noises, seeds, steps, path=tmp_path):
        return quiet_sweep(build, {"noise": noises}, seeds=seeds, steps=steps, states=True, path=path, **WIDE)

    def dense(result):
        counts = ju.final_states(result).counts
        return (counts.transitions[..., None] * (counts.successors[..., None] == np.arange(9))).sum(-2)

    sparse = call([0.0], 2, 10)
    call([0.3, 0.0], 2, 10)
    grown = call([0.3, 0.0], 4, 25)
    assert turns.steps == 2 * 4 * 25
    assert ju.final_states(sparse).counts.transitions.shape[-1] < ju.final_states(grown).counts.transitions.shape[-1]
    xr.testing.assert_identical(ju.load(tmp_path), grown)
    fresh = call([0.3, 0.0], 4, 25, None)
    listed = ["state.counts.transitions", "state.counts.successors"]
    assert_close(grown.drop_vars(listed), fresh.drop_vars(listed))
    assert_array_equal(dense(grown), dense(fresh))


def test_the_stored_points_sparsity_is_found_again_among_many(tmp_path, turns):
    def build(slip):  # Only one point slips, and a sample of the points misses it.
        kernel = Kernel.of(ju.envs.chain(12, 2, 0.2 * (slip == 1)).transition)
        return ju.Algorithm(lambda _: kernel.weights, lambda _, x: x, lambda x: {"x": x.sum()})

    for slips in (np.arange(200.0), np.arange(201.0), [7.0]):
        quiet_sweep(build, {"slip": slips}, steps=1, path=tmp_path, chunk_size=256)
    assert turns.steps == 201


def test_compiled_axes_grow_too_and_may_bring_new_metrics(tmp_path, turns):
    def call(names, path=tmp_path, seeds=2, size=3):
        makers = {"walk": lambda drift: walk(drift, size), "counter": counter}
        axes = {"drift": [0.0, 0.5], "make": {name: makers[name] for name in names}}
        return quiet_sweep(lambda make, drift: make(drift), axes, seeds=seeds, steps=3, path=path, **WIDE)

    first = call(["walk"])
    with pytest.raises(ju.StoreError, match="no point in common"):
        call(["counter"])
    with pytest.raises(ju.StoreError, match="the builder's code"):
        call(["counter", "walk"], size=4)
    call(["counter", "walk"])
    call(["counter"], seeds=[7])
    xr.testing.assert_equal(call(["walk"]), first)
    assert turns.steps == (2 * 2 + 2) * 3  # The counter runs once per point, whatever the seeds.
    stored = ju.load(tmp_path)
    assert_close(stored.reset_coords(drop=True).sel(seed=[0, 1]), call(["counter", "walk"], None))
    assert stored.reached.sel(seed=7).values.tolist() == [[3, -1], [3, -1]]


def test_labels_may_change_their_spelling(tmp_path, turns):
    for rates in ([1, 2], [3], [0.1 + 0.2, 1, 2], np.float32([0.3, 3]), [0.3]):
        result = quiet_sweep(counter, {"rate": rates}, steps=1, record=[1], path=tmp_path, **WIDE)
        assert_array_equal(result.rate, rates)
        assert_array_equal(result.x.values.ravel(), np.float32(rates))
    assert (turns.steps, ju.load(tmp_path).sizes["rate"]) == (4, 4)


def test_long_integers_and_flags_survive_a_result_with_gaps(tmp_path, float64):
    def build(rate):
        return ju.Algorithm(lambda _: 2**60 + 1, lambda _, n: n + 2, lambda n: {"n": n, "odd": n % 2 == 1})

    for rates, steps in (([1.0, 2.0], 1), ([1.0], 2), ([2.0], 1)):
        result = quiet_sweep(build, {"rate": rates}, steps=steps, path=tmp_path)
    assert result.n.values.ravel().tolist() == [2**60 + 1, 2**60 + 3]
    assert_array_equal(ju.load(tmp_path).odd.squeeze(), [[1, 1, 1], [1, 1, np.nan]])


def looping(rate, extra=False, length=3, other=False):
    table, unused = np.float32([1, 2]), np.float32([5, 6, 7])
    if extra:
        ju.CommandExtension(ju.envs.chain(9, 2, rate / 2)).optimal_objective()

    def step(key, x):
        if extra:
            jax.debug.print("{}", jax.random.normal(key) * unused)

        def body(_, carry):
            return carry[0] * 0.5 + table.sum() * rate, *(spare + jnp.sum(unused * carry[0]) for spare in carry[1:])

        x = jax.lax.fori_loop(0, length, body, (x, *[x] * extra))[0]
        x = jax.lax.while_loop(lambda c: c[0] > 9, lambda c: (c[0] - table[0], *c[1:]), (x, *[x] * extra))[0]
        branches = [lambda: x * table, lambda: x / table]
        return jax.lax.cond(x > 1, *branches[:: -1 if other else 1]).sum()

    return ju.Algorithm(lambda _: 0.0, jax.jit(step) if extra else step, lambda x: {"x": x})


def test_only_code_that_a_result_needs_counts():
    def digest(build):
        return prepared(build, {"rate": [0.5]}, "plain").fingerprint()["digest"]

    def written(amount):
        def step(_, x):
            cell = jax.new_ref(x)
            cell[...] += amount
            return cell[...]

        return lambda rate: replace(counter(rate), step=step)

    assert digest(looping) == digest(lambda rate: looping(rate, extra=True))
    changed = [lambda rate: looping(rate, length=4), lambda rate: looping(rate, other=True), written(1), written(2)]
    assert len(set(map(digest, [looping, *changed]))) == 5


def test_an_upgrade_is_named_and_can_be_accepted(tmp_path, turns, monkeypatch):
    def call(change, steps, **options):
        return quiet_sweep(lambda rate: counter(change(rate)), {"rate": [2.0]}, steps=steps, path=tmp_path, **options)

    monkeypatch.setattr(ju, "__version__", "7.0")
    call(lambda rate: rate, 2)
    monkeypatch.setattr(ju, "__version__", "7.1")
    assert "7.1" not in call(lambda rate: rate, 2).attrs["versions"]  # The same program needs no leave.
    with pytest.raises(ju.StoreError, match=r"jaxudrl 7\.0.*jaxudrl 7\.1.*upgrade.*ju\.load.*accept_upgrade=True"):
        call(abs, 4)
    assert_array_equal(call(abs, 4, accept_upgrade=True).x.squeeze(), [0, 2, 4, 6, 8])
    attrs = call(abs, 5).attrs
    assert turns.steps == 5
    assert [line[:11] for line in attrs["versions"].splitlines()] == ["jaxudrl 7.0", "jaxudrl 7.1"]
    assert attrs["accepted_upgrade"].startswith("from jaxudrl 7.0")
    with pytest.raises(ju.StoreError, match="another experiment"):
        call(jnp.square, 5, accept_upgrade=True)


def test_a_growing_store_never_goes_backwards_whenever_it_is_read_or_killed(tmp_path, turns, monkeypatch):
    """A copy before every change to the folder is what a kill at that moment would leave."""
    store, copies = tmp_path / "store", []
    sweep(store, [0.25], 2, 2)

    def copying(change):
        def changed(*args, **options):
            copies.append(shutil.copytree(store, tmp_path / str(len(copies))))
            return change(*args, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, copying(getattr(os, name)))
        fresh = sweep(store, DRIFTS[:2], 2, 3, states=True)
    counts = [int(ju.load(copy).position.count()) for copy in copies]
    assert counts == sorted(counts)
    assert len(set(counts)) > 3
    for copy in copies[:: -(-len(copies) // 12)] + copies[-3:]:
        before, _ = ju.load(copy), turns.reset()
        xr.testing.assert_equal(sweep(copy, DRIFTS[:2], 2, 3, states=True), fresh)
        assert turns.steps == 2 * 2 * 3 - (before.position.count("step") - 1).clip(0).sum()
        assert not list(copy.glob("*.partial"))
