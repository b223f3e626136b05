"""Random MDPs with a kernel per step, missing actions and a discount, for the tests of planners and learners."""

import numpy as np
import oracles

import jaxudrl as ju

S, A, H = 9, 3, 4
KINDS = {
    "per_step": {"per_step": True},
    "available": {"missing": True},
    "discount": {"discount": 0.7},
    "all_dense": {"per_step": True, "missing": True, "discount": 0.7},
    "all_sparse": {"per_step": True, "missing": True, "discount": 0.7, "branching": 2},
}


class Problem:
    """A random MDP, and its mathematics in NumPy on the tables as they were given."""

    def __init__(self, per_step=False, missing=False, discount=1.0, branching=None, low=-2.0, high=3.0):
        rng = np.random.default_rng(0)
        kernels = np.stack([oracles.random_kernel(rng, S, A, branching) for _ in range(H if per_step else 1)])
        self.available = np.ones((S, A), bool)
        if missing:
            self.available = (rng.random((S, A)) < 0.5) | (np.arange(A) == 1 + np.arange(S)[:, None] % 2)
        self.kernel, self.discount = np.broadcast_to(kernels, (H, S, A, S)), discount
        self.reward, self.initial = rng.uniform(low, high, (S, A)), rng.dirichlet(np.ones(S))
        transition = np.where(self.available[..., None], kernels if per_step else kernels[0], np.nan)
        reward = np.where(self.available, self.reward, np.nan)
        self.mdp = ju.MDP(transition, H, reward, self.initial, available=self.available, discount=discount)
        self.policy = rng.random((H, S, A)) * self.available
        self.policy /= self.policy.sum(-1, keepdims=True)

    def q(self, policy=None, reward=None):
        """Q `[H, S, A]` and the value at the start, of actions, of probabilities, or optimal."""
        q, values = np.zeros((H, S, A)), np.zeros(S)
        policy = np.eye(A)[policy] if np.ndim(policy) == 2 else policy
        for h in reversed(range(H)):
            q[h] = (self.reward if reward is None else reward) + self.discount * self.kernel[h] @ values
            values = np.where(self.available, q[h], -np.inf).max(1) if policy is None else (policy[h] * q[h]).sum(1)
        return np.where(self.available, q, -np.inf), values @ self.initial

    def error(self, policy, reward=None):
        return self.q(None, reward)[1] - self.q(policy, reward)[1]

    def occupancy(self):
        mass, found = self.initial, []
        for h in range(H):
            found.append(mass[:, None] * self.policy[h])
            mass = np.einsum("sa,sat->t", found[-1], self.kernel[h])
        return np.stack(found)
