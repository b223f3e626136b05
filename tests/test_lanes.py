"""Batching along the last axis must agree with `jax.vmap`, whatever the program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from jaxudrl._backends.cpu import lanes
from jaxudrl._backends.cpu.forms import jaxudrl_by_layout, lookup, rows, stored_alone, tally

SHARED = np.random.default_rng(0).normal(size=(5, 4, 3)).astype(np.float32)
INDEX = np.array([[2, 0], [1, 1]])


def nested_loops(x, i):
    def outer(step, carry):
        counter, total = carry
        return counter + 1, lax.fori_loop(0, counter, lambda j, t: t + x[j % 4] * step, total)

    return lax.fori_loop(0, jnp.asarray(SHARED[0, 0, 0] > -9) * 3, outer, (1, jnp.zeros(3)))


PROGRAMS = {
    "elementwise": lambda x, i: (jnp.where(x > 0, jnp.tanh(x) * SHARED[0], x[:1] ** 2 + i), jnp.clip(x, -0.5, i)),
    "shapes": lambda x, i: (x.T.reshape(2, 6)[::-1, 1::2], jnp.pad(x, 1, constant_values=i), jnp.tile(x, (2, 1))),
    "joins": lambda x, i: (jnp.concatenate([x, SHARED[0]], 1), jnp.stack([x, SHARED[0]], -1), *jnp.split(x, 2), *x),
    "reductions": lambda x, i: (x.sum(), x.sum(1), x.max(0), x.argmin(1), x.cumsum(1), (x > 0).any(0), x[:0].sum(0)),
    "products": lambda x, i: (x @ x.T, x.T @ SHARED[0], jnp.outer(x[0], x[1]), jnp.einsum("abc,bc->ba", SHARED, x)),
    "paired products": lambda x, i: jnp.einsum("abc,dcb->cad", SHARED * x, (SHARED * x).swapaxes(1, 2)),
    "long products": lambda x, i: (jnp.tile(x, 30) @ jnp.tile(x, 30).T, np.tile(SHARED[0], 30) @ jnp.tile(x, 30).T),
    "indexing": lambda x, i: (
        x[i],
        x[i - 9],
        x[0][i + 9],
        x[INDEX],
        x[INDEX, i],
        jnp.asarray(SHARED)[i, i],
        x[:, INDEX],
    ),
    "lookups": lambda x, i: (
        lookup(x, i),
        lookup(x, INDEX + i),
        lookup(SHARED, INDEX * i),
        rows(x, INDEX),
        lookup(SHARED, i),
    ),
    "out of range": lambda x, i: x[0][INDEX + 5 * i],
    "narrow index": lambda x, i: jnp.arange(300.0)[(100 * i).astype(jnp.uint8)],
    "updates": lambda x, i: (x.at[i].set(1.0), x.at[INDEX].add(x[0]), lax.dynamic_update_slice(x, x[:1] * 2, (2, 0))),
    "tallies": lambda x, i: (tally(jnp.zeros((2, 3), int), INDEX + i), tally((x > 0).astype(int), INDEX, i)),
    "scan": lambda x, i: lax.scan(
        lambda c, z: ((c[0] + 1, c[0] * z + c[2], c[1]), c[0]), (0, jnp.ones(3), x[0]), x, reverse=True
    ),
    "ragged while": lambda x, i: lax.while_loop(
        lambda c: c[0] < i, lambda c: (c[0] + 1, c[1] * 2, c[2] + 1), (0, x, 5.0)
    ),
    "nested loops": nested_loops,
    "cond": lambda x, i: lax.cond(i > 0, lambda: x.sort(0), lambda: jax.nn.relu(x)),
    "random": lambda x, i: jax.random.normal(jax.random.split(jax.random.key(i))[1], (2, 3)),
    "gradient": lambda x, i: jax.grad(lambda y: jax.nn.log_softmax(jax.checkpoint(jnp.sin)(y) @ SHARED[0].T)[i].sum())(
        x
    ),
    "choice of layout": lambda x, i: (stored_alone(x), jax.grad(lambda y: (stored_alone(y * x) ** 2).sum())(x + i)),
    "linear algebra": lambda x, i: jnp.linalg.solve(x.T @ x + jnp.eye(3), x[0]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_vmap(name):
    rng = np.random.default_rng(1)
    x, i = rng.normal(size=(7, 4, 3)).astype(np.float32), np.arange(7, dtype=np.int32) % 3
    ours, theirs = jax.jit(lambda x, i: (lanes.vmap(PROGRAMS[name], x, i), jax.vmap(PROGRAMS[name])(x, i)))(x, i)
    for found, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_only_lanes_take_their_own_form():
    def choose(x):
        return jaxudrl_by_layout(x + 1, x + 2)

    assert (jax.vmap(choose)(jnp.zeros(3)) == 1).all()
    assert (lanes.vmap(choose, jnp.zeros(3)) == 2).all()
