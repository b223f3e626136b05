"""Search for the kernels on which eUDRL does worst: Adam climbs J* - J through the exact recursion."""

import jax
import optax
from common import options, panels

import jaxudrl as ju

args = options(__doc__)
ITERATIONS = 20
sizes = [(2, 2, 1)] if args.quick else [(2, 2, 1), (3, 3, 1), (5, 5, 1), (2, 2, 3), (3, 2, 3), (4, 3, 3)]
starts, steps = (16, 300) if args.quick else (128, 600)


def search(size):
    """An algorithm of our own, whose state is a kernel's logits and whose seed is the starting point."""
    S, A, H = size
    adam = optax.adam(0.1)

    def loss_of_eudrl(logits):
        task = ju.CommandExtension(ju.MDP(jax.nn.softmax(logits), H))
        _, metrics = ju.run(ju.eudrl.exact(task), jax.random.key(0), ITERATIONS, record=[ITERATIONS])
        return task.optimal_objective() - metrics["objective"][0]

    def init(key):
        logits = jax.random.normal(key, (S, A, S))
        return logits, adam.init(logits)

    def step(_, state):
        change, moments = adam.update(-jax.grad(loss_of_eudrl)(state[0]), state[1])
        return state[0] + change, moments

    return ju.Algorithm(init, step, lambda state: {"loss": loss_of_eudrl(state[0])})


axes = {"size": {"S = {}, A = {}, H = {}".format(*size): size for size in sizes}}
loss = ju.sweep(search, axes, seeds=starts, steps=steps, record=range(0, steps + 1, 10)).loss

(ax,) = panels(1)
ax.axhline(0.125, color="0.4", linestyle=":", label="worst two-state example")
ju.plot.curves(loss.max("seed"), ax=ax)
ax.set(xlabel="steps of Adam", ylabel=f"largest J* − J over {starts} starts")
ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
ax.figure.set_figwidth(6.5)
ju.plot.save(ax, args.out / "counterexample.png")
for size in loss["size"].values:
    last = loss.sel(size=size, step=steps)
    print(f"{size}: largest {last.max():.4f}, median {last.median():.4f}")
