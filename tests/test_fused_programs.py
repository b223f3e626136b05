"""Generated kernels compute what `jax.jit` does. Without a card, their source runs on the host."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from random_programs import assert_same, edge_values, random_program

from jaxudrl._backends.cuda import cards, fused, kernel
from jaxudrl._backends.cuda.ir import Unsupported
from jaxudrl._backends.cuda.statements import BARRIER

R = jax.random


@pytest.fixture
def compare(card, monkeypatch):
    """Check a function on the runs along its inputs' first axis, with so many threads and bytes of shared memory."""

    def check(function, inputs, threads=64, room=None):
        monkeypatch.setattr(
            fused, "kernel_for", lambda f, per_run, _, limits: kernel.generate(f, per_run, threads, limits)
        )
        if room is not None:
            monkeypatch.setattr(cards.Limits, "shared_for_one_of", lambda *_: room)
        runs, jitted = len(inputs[0]), jax.jit(function)
        alone = [jax.tree.leaves(jitted(*(x[run] for x in inputs))) for run in range(runs)]
        generated = fused.Fused(function, [x[0] for x in inputs], [True] * len(inputs), runs, jax.devices()[0])
        for card.backwards in (False, True):
            assert_same(generated(runs, *inputs), list(map(np.stack, zip(*alone, strict=True))))
        return generated.kernel

    return check


@pytest.mark.parametrize("seed", range(12))
def test_fused_random_programs(seed, compare):
    compare(*random_program(seed, runs=3), threads=[1, 32, 96, 128][seed % 4], room=[None, 512, 0][seed % 3])


def pairs_of_edges(dtype, more):
    values = np.r_[edge_values(dtype), np.asarray(more).astype(dtype)]
    return [x[None] for x in np.array(list(itertools.product(values, values))).T]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_fused_integers_at_their_limits(dtype, compare, float64):
    binary = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.lt, lax.bitwise_and, jnp.floor_divide]
    binary += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    unary = [lax.neg, jnp.abs, jnp.sign, lax.bitwise_not, lax.population_count, lax.clz, lambda x: x**3]
    table = jnp.arange(10.0, 60.0)

    def function(x, y):
        casts = [x.astype(other) for other in ("bool", "int8", "uint32", "int64", "float32", "float64")]
        places = [table.at[x].get(mode=mode) for mode in (None, "fill")] + [table.at[x].add(1), table.at[x].max(y / 1)]
        places.append(jax.vmap(lambda start: lax.dynamic_slice(table, [start], [3]))(x))
        return [f(x, y) for f in binary], [f(x) for f in unary], casts, places, lax.bitcast_convert_type(x, "uint8")

    compare(function, pairs_of_edges(dtype, [3, -7, 31, 33]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fused_floats_at_their_limits(dtype, compare, float64):
    special = jax.scipy.special
    binary = [lax.add, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.pow, lax.atan2, lax.ge, lax.ne, jnp.logaddexp]
    unary = [lax.sign, lax.floor, lax.round, jnp.rint, lax.rsqrt, lax.log, lax.expm1, lax.logistic, lax.is_finite]
    unary += [lax.cbrt, lax.tanh, lax.erf, special.erfinv, special.gammaln, lambda x: x**-2, jnp.signbit]

    def function(x, y):
        casts = [x.astype(other) for other in ("bool", "int8", "uint8", "int32", "uint32", "int64", "float32")]
        orders = [
            jnp.argsort(x),
            *lax.sort((x, y), num_keys=2),
            jnp.argmax(x),
            jnp.argmin(x[20:]),
            x.max(),
            x[:0].sum(),
        ]
        return [f(x, y) for f in binary], [f(x) for f in unary], casts, orders, lax.cummax(x[::-1])

    compare(function, pairs_of_edges(dtype, [0, 1, -1, 2.5, 300, 2.0**31, -3e9, 2.0**32, 1e30]))


@pytest.mark.parametrize("partitionable", [True, False])
def test_fused_random_numbers_are_jaxs(partitionable, compare):
    def function(seed, weights):
        key = R.key(seed)
        keys = R.split(key, (2, 3))
        exact = [
            R.key_data(keys),
            R.key_data(R.fold_in(keys[1, 2], 5)),
            R.bits(key, (5,), "uint16"),
            R.uniform(key, (3, 11)),
        ]
        exact += [R.randint(key, (4,), -5, 70), R.categorical(key, weights), R.choice(key, 5, (9,), p=weights)]
        exact += [
            R.permutation(key, 20),
            R.poisson(key, 3.0, (3,)),
            R.binomial(key, 12, 0.3),
            R.bernoulli(key, weights / 4),
        ]
        return exact, R.normal(key, (7,)), R.exponential(key), R.beta(key, weights, 2.0), R.dirichlet(key, weights)

    with jax.threefry_partitionable(partitionable):
        compare(function, [np.array([0, 2**31 - 1, -4], np.int32), np.float32([[0.5, 1, 0.25, 2, 3]] * 3)])


def test_fused_loops_and_shapes_that_random_programs_miss(compare):
    def function(x, n):
        def branch(table):
            return lax.cond(n > 1, lambda t: t.at[n].mul(2.0), lambda t: t, table)

        ragged = jax.vmap(lambda y: lax.while_loop(lambda z: z < 9, lambda z: 2 * z + 1, abs(y)))(x[:5])
        gradient = jax.grad(lambda y: jax.nn.log_softmax(jax.checkpoint(jnp.sin)(y[n + jnp.arange(4) // 2]))[0])(x)
        rotated = lax.fori_loop(0, n, lambda _, t: (t[1], t[2][::-1], jnp.roll(t[0], 1)), (x, 2 * x, x + 1))
        long_sums = jnp.outer(x, x).sum(), jnp.outer(x, x[:37]).max(), jnp.tile(x, (2, 40)).sum(1)
        changed = x.at[n].apply(jnp.square), x.at[:3].set(x[1:4]), lax.fori_loop(0, 3, lambda _, t: branch(t), x)
        return ragged, gradient, rotated, long_sums, changed, lax.map(lambda y: y * x[:3], x), jnp.zeros((0, 3))

    x = np.random.default_rng(0).integers(-8, 8, (3, 50)).astype(np.float32) / 4
    compare(function, [x, np.array([0, 2, 7], np.int32)], threads=96)


def test_fused_float_sums_into_one_entry_are_taken_in_order(compare):
    # In any other order, a 1 would survive beside 2**24.
    terms = np.float32([[2**24, *[1] * 200, -(2**24)]])
    source = compare(lambda x: jnp.zeros(3).at[jnp.zeros(len(x), int)].add(x), [terms]).source
    assert "add_atomically(&" not in source


def test_fused_kernels_without_any_one_barrier_are_caught(compare, card, monkeypatch):
    if cards.Card is not card:
        pytest.skip("On a real card a race need not show.")

    def function(x):
        return lax.fori_loop(0, 3, lambda _, y: jnp.sqrt(y + y[::-1]).cumsum() / 64, jnp.sqrt(x))

    inputs = [np.random.default_rng(0).random((2, 64), np.float32)]
    pieces, load = compare(function, inputs).source.split(BARRIER), card.load
    assert len(pieces) > 3
    for gone in range(1, len(pieces)):
        source = BARRIER.join(pieces[:gone]) + BARRIER.join(pieces[gone:])
        monkeypatch.setattr(card, "load", lambda self, _, *sizes, source=source: load(self, source, *sizes))
        with pytest.raises(AssertionError):
            compare(function, inputs)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.linalg.cholesky(jnp.diag(x)), "cholesky"),
        (lambda x: x.astype(jnp.bfloat16).astype(x.dtype), "bfloat16"),
        (lambda x: R.uniform(R.key(x[0].astype(int), impl="rbg")), "key<rbg>"),
        (lambda x: jnp.sort(jnp.tile(x, 200)), "sort"),
        (lambda x: (jax.debug.print("{}", x), x)[1], "side effects"),
    ],
)
def test_fused_kernels_name_what_they_lack_unless_it_is_dead_code(function, message, compare):
    inputs = [np.float32([[1, 2, 3]])]
    with pytest.raises(Unsupported, match=message):
        compare(function, inputs)
    if message != "side effects":
        compare(lambda x: (function(x), x + 1)[1], inputs)
