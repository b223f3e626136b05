"""Optimistic exploration, with and without rewards, and planning on what it has seen."""

from jaxudrl._ops.arrays import RunningSum
from jaxudrl.explore.agents import Agent, Episode
from jaxudrl.explore.counts import transition_counts
from jaxudrl.explore.estimator import Estimator
from jaxudrl.explore.methods import minimax, rf_express, rf_ucrl, ucb_clip, uniform
from jaxudrl.explore.model_based import learning_ucbvi, psrl, rlsvi
from jaxudrl.explore.model_free import epsilon_greedy, q_learning, ucbmq
from jaxudrl.explore.pieces import draw, greedy, play
from jaxudrl.explore.planning import plan, plan_commands, plan_mixture, then_plan
from jaxudrl.explore.playing import online
from jaxudrl.explore.predecessors import plan_ucb_zero, rf_rl_explore, ucb_zero
from jaxudrl.explore.simulators import bandit, generative
from jaxudrl.explore.supervised import multi_objective, per_reward, ucbvi
from jaxudrl.explore.unsupervised import reward_free

__all__ = [
    "Agent",
    "Episode",
    "Estimator",
    "RunningSum",
    "bandit",
    "draw",
    "epsilon_greedy",
    "generative",
    "greedy",
    "learning_ucbvi",
    "minimax",
    "multi_objective",
    "online",
    "per_reward",
    "plan",
    "plan_commands",
    "plan_mixture",
    "plan_ucb_zero",
    "play",
    "psrl",
    "q_learning",
    "reward_free",
    "rf_express",
    "rf_rl_explore",
    "rf_ucrl",
    "rlsvi",
    "then_plan",
    "transition_counts",
    "ucb_clip",
    "ucb_zero",
    "ucbmq",
    "ucbvi",
    "uniform",
]
