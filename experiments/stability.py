"""Exact eUDRL's accuracy against the distance from a deterministic kernel, with the bounds on either side."""

import jax
import numpy as np
from common import options, panels

import jaxudrl as ju

args = options(__doc__)
deltas, steps = np.geomspace(1e-5, 0.9, 3 if args.quick else 60), 5 if args.quick else 200


def two_arms(delta):
    return ju.CommandExtension(ju.envs.two_state(1 - delta / 2))


def ring(delta):
    """Three states; the actions go left, stay or go right, and every command can come first."""
    sure = np.eye(3)[(np.arange(3)[:, None] + np.arange(-1, 2)) % 3]
    mdp = ju.MDP(sure * (1 - delta / 2) + (1 - sure) * delta / 4, 2, initial=np.full(3, 1 / 3))
    return ju.CommandExtension(mdp, commands=np.full((2, 3), 1 / 6))


problems = {"Two arms, H = 1": two_arms, "Ring of three, H = 2": ring}
for ax, (name, task) in zip(panels(2), list(problems.items())[: 1 if args.quick else None], strict=False):
    with jax.enable_x64(True):
        result = ju.sweep(
            lambda delta, task=task: ju.eudrl.exact(task(delta)), {"delta": deltas}, steps=steps, states=True
        )
        found = [ju.eudrl.check_stability(task(delta)) for delta in deltas]
        policies = result["state.policy"].values[:, 0]
        error = np.array([1 - one.accuracy(policy) for one, policy in zip(found, policies, strict=True)])
        floor = np.array([ju.eudrl.check_lemma(task(delta)).bound for delta in deltas])
    print(f"{name}: the error is {(error / floor).min():.3f} to {(error / floor).max():.3f} times the lemma's floor")
    ax.plot(deltas, error, color="#0072B2", linewidth=3, label="exact eUDRL")
    ax.plot(deltas, floor, color="k", linestyle=":", label="at least: Lemma 4.1")
    for bound, colour, dashes in (("covering", "#D55E00", "--"), ("unique", "#009E73", "-.")):
        ceiling = 1 - np.array([getattr(one, bound).value for one in found], float)
        if (holds := np.isfinite(ceiling)).any():
            ax.plot(deltas, ceiling, color=colour, linestyle=dashes, label=f"at most: {bound}")
            print(
                f"  {bound}: up to delta = {deltas[holds].max():.3g}, over {np.nanmin(ceiling / error):.3g}x the error"
            )
    ax.set(
        xscale="log",
        yscale="log",
        xlabel="δ, the distance from a deterministic kernel",
        ylabel="1 − accuracy",
        title=name,
    )
    ax.legend(frameon=False, fontsize="small")
ju.plot.save(ax, args.out / "stability.png")
