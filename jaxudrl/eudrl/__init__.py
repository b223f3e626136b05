"""Episodic Upside-Down RL: learners, hindsight relabelling, and the theory of when it fails."""

from jaxudrl.eudrl.data import fit
from jaxudrl.eudrl.extensions import with_history, with_returns
from jaxudrl.eudrl.network import mlp, neural
from jaxudrl.eudrl.returns import ReturnToGo, achieved_returns
from jaxudrl.eudrl.segments import count_segments, relabel
from jaxudrl.eudrl.stability import check_stability
from jaxudrl.eudrl.tabular import exact, random_policy, sampled
from jaxudrl.eudrl.theory import average_policy, average_q, check_lemma, segment_distribution, segment_probability
from jaxudrl.eudrl.update import update_rule
from jaxudrl.eudrl.weights import segment_weights

__all__ = [
    "ReturnToGo",
    "achieved_returns",
    "average_policy",
    "average_q",
    "check_lemma",
    "check_stability",
    "count_segments",
    "exact",
    "fit",
    "mlp",
    "neural",
    "random_policy",
    "relabel",
    "sampled",
    "segment_distribution",
    "segment_probability",
    "segment_weights",
    "update_rule",
    "with_history",
    "with_returns",
]
