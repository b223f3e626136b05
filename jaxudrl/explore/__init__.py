"""Optimistic exploration, with and without rewards, and planning on what it has seen."""

from jaxudrl.explore.counts import transition_counts
from jaxudrl.explore.methods import minimax, rf_express, rf_ucrl, ucb_clip, uniform
from jaxudrl.explore.planning import plan, plan_commands, plan_mixture, then_plan
from jaxudrl.explore.simulators import bandit, generative
from jaxudrl.explore.supervised import multi_objective, per_reward, ucbvi
from jaxudrl.explore.unsupervised import reward_free

__all__ = [
    "bandit",
    "generative",
    "minimax",
    "multi_objective",
    "per_reward",
    "plan",
    "plan_commands",
    "plan_mixture",
    "reward_free",
    "rf_express",
    "rf_ucrl",
    "then_plan",
    "transition_counts",
    "ucb_clip",
    "ucbvi",
    "uniform",
]
