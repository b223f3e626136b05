"""The names that the command line knows, and the settings that each takes."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, get_args

from jaxudrl import bonuses, envs, eudrl, explore
from jaxudrl.explore.unsupervised import OPTIONS

Factory = Callable[..., Any]


def _named(module: Any, names: str) -> dict[str, Factory]:
    return {name: getattr(module, name) for name in names.split()}


ENVIRONMENTS = _named(
    envs, "two_state gridworld cycle chain double_chain river_swim hard ucb_clip_instance random_mdp bandit"
) | _named(envs, "deep_sea combination_lock four_rooms gambling stitching")
BONUSES = _named(bonuses, "hoeffding chernoff_hoeffding bernstein_freedman clipped clipped_theorem rf_ucrl rf_express")
EXPLORERS = _named(explore, "ucb_clip minimax rf_ucrl rf_express uniform generative ucb_zero rf_rl_explore")
ALGORITHMS: dict[str, Factory] = {
    "eudrl": eudrl.sampled,
    "eudrl_exact": eudrl.exact,
    "eudrl_neural": eudrl.neural,
    **_named(explore, "ucbvi per_reward multi_objective"),
    **_named(explore, "learning_ucbvi q_learning ucbmq psrl rlsvi epsilon_greedy"),
    **EXPLORERS,
    **_named(explore, "then_plan bandit"),
}
# Arguments that are given by name. The named part's settings join the algorithm's, and the first name is the default.
PARTS = {"bonus": BONUSES, "explorer": EXPLORERS}
FOR_ANY_MDP = ("discount", "reward_noise")
_NOT_SETTINGS = ("mdp", "task", "path", "env", "network", "optimizer", "update")


def settings_of(factory: Factory) -> dict[str, inspect.Parameter]:
    """The arguments that can be typed."""
    found = dict(inspect.signature(factory).parameters)
    if found.pop("options", None) and factory in EXPLORERS.values():
        found |= OPTIONS
    return {name: parameter for name, parameter in found.items() if name not in _NOT_SETTINGS}


def kind_of(parameter: inspect.Parameter) -> type | None:
    """The `kind` for `values.parse`, from the annotation or else the default."""
    annotation, default = parameter.annotation, parameter.default
    if annotation is parameter.empty:
        return {bool: bool, float: float, str: object}.get(type(default))
    allowed = re.split(r"[ |]+", annotation) if isinstance(annotation, str) else (annotation, *get_args(annotation))
    kinds = [kind for kind in (bool, int, float, str) if kind in allowed or kind.__name__ in allowed]
    if len(kinds) == 1:
        return kinds[0]
    return object if str in kinds or isinstance(default, str) else bool if isinstance(default, bool) else None


def listing() -> str:
    sections = {"Algorithms": ALGORITHMS, "Bonuses (bonus=NAME)": BONUSES, "Environments": ENVIRONMENTS}
    others: dict[str, Factory] = {"gym:NAME": envs.from_gymnasium, "FILE.csv": envs.from_csv, "FILE.npz": envs.from_npz}
    others["log:FILE"] = envs.from_log
    text = [_section(title, factories) for title, factories in (sections | {"Imported environments": others}).items()]
    text[-1] += f"\n  {'FILE.txt':20}A gridworld's map. It takes the settings of gridworld, apart from layout."
    return "\n\n".join([*text, f"Every environment also takes {' and '.join(FOR_ANY_MDP)}."])


def _section(title: str, factories: Mapping[str, Factory]) -> str:
    lines = [f"{title}:"]
    for name, factory in factories.items():
        defaults = {
            key: next(iter(PARTS[key])) if key in PARTS else p.default for key, p in settings_of(factory).items()
        }
        settings = " ".join(
            key if value is inspect.Parameter.empty else f"{key}={value}" for key, value in defaults.items()
        )
        lines.append(f"  {name:20}{(inspect.getdoc(factory) or '').splitlines()[0].replace('`', '')}")
        lines += textwrap.wrap(settings, 120, initial_indent=" " * 22, subsequent_indent=" " * 22)
    return "\n".join(lines)
