"""From the words of a command to a builder and its axes."""

import inspect
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxudrl import _checks as checks, envs
from jaxudrl.algorithm import Algorithm
from jaxudrl.cli import values
from jaxudrl.cli.catalogue import ALGORITHMS, ENVIRONMENTS, FOR_ANY_MDP, PARTS, Factory, kind_of, settings_of
from jaxudrl.commands import CommandExtension
from jaxudrl.envs.files import READERS
from jaxudrl.mdp import MDP

_ANY = inspect.Parameter("value", inspect.Parameter.KEYWORD_ONLY, default=None)


class _Taker(NamedTuple):
    """Something that takes settings."""

    known: dict[str, inspect.Parameter]
    takes_others: bool = False


class _Setting(NamedTuple):
    owner: str
    name: str
    value: Any
    traceable: bool


def builder(name: str, words: Sequence[str], steps: int) -> tuple[Callable[..., Algorithm], dict[str, Any]]:
    """The builder and the axes for `jaxudrl sweep`."""
    if name.endswith(".py") or name.rpartition(":")[0].endswith(".py"):
        function = _users_builder(name)
        parameters = inspect.signature(function).parameters
        named = {key: p for key, p in parameters.items() if p.kind is not p.VAR_KEYWORD}
        settings = _assigned(words, {"builder": _Taker(named, len(named) < len(parameters))})
        return lambda **point: _call(name, function, _of("builder", settings, point)), _axes(settings)

    factory = ALGORITHMS[checks.choice("algorithm", name, [*ALGORITHMS, "FILE.py:BUILDER"])]
    takers = {"algorithm": _Taker(_algorithm_settings(factory, words))}
    make_mdp = None
    if {"mdp", "task"} & inspect.signature(factory).parameters.keys():
        if not words or "=" in words[0]:
            raise ValueError(
                f"{name} needs an environment after it: gym:NAME, an MDP file, or {', '.join(ENVIRONMENTS)}."
            )
        make_mdp, takers["env"] = _environment(words[0])
        words = words[1:]
    settings = _assigned(words, takers)

    def build(**point: Any) -> Algorithm:
        mdp = make_mdp and make_mdp(_of("env", settings, point))
        return _assemble(name, factory, {"episodes": max(steps, 1)} | _of("algorithm", settings, point), mdp)

    return build, _axes(settings)


def single_mdp(name: str, words: Sequence[str]) -> MDP:
    """The one MDP that an environment's name and settings describe."""
    make, taker = _environment(name)
    settings = _assigned(words, {"env": taker})
    if axes := _axes(settings):
        raise ValueError(f"Give {next(iter(axes))} one value here. Only sweep takes lists and ranges.")
    return make(_of("env", settings, {}))


def _users_builder(name: str) -> Factory:
    file, _, function = name.rpartition(":") if not name.endswith(".py") else (name, "", "build")
    path = Path(file).resolve(strict=True)
    sys.path.insert(0, str(path.parent))  # As Python does for a script, so that it finds its neighbours.
    found = runpy.run_path(str(path))
    if not callable(found.get(function)):
        own = [
            key for key, value in found.items() if inspect.isfunction(value) and value.__code__.co_filename == str(path)
        ]
        raise ValueError(f"{file} has no function {function!r}. Write {file}:NAME with one of: {', '.join(own)}.")
    return found[function]


def _environment(name: str) -> tuple[Callable[[dict[str, Any]], MDP], _Taker]:
    """How to make the MDP from its settings, and which it takes: its own, and those that any MDP has."""
    make, known = _maker(name)
    general = {key: p for key, p in settings_of(MDP).items() if key in FOR_ANY_MDP and key not in known}

    def made(given: dict[str, Any]) -> MDP:
        mdp = make({key: value for key, value in given.items() if key not in general})
        changes = {key: value for key, value in given.items() if key in general}
        return mdp.replace(**changes) if changes else mdp

    return made, _Taker(known | general, takes_others=name.startswith("gym:"))


def _maker(name: str) -> tuple[Callable[[dict[str, Any]], MDP], dict[str, inspect.Parameter]]:
    if name.startswith("gym:"):
        return lambda given: envs.from_gymnasium(name[4:], **given), settings_of(envs.from_gymnasium)
    if name.startswith("log:"):
        return lambda given: envs.from_log(name[4:], **given).mdp, settings_of(envs.from_log)
    if reader := READERS.get(Path(name).suffix.lower()):
        known = settings_of(reader) | (settings_of(envs.from_log) if reader is envs.from_csv else {})
        # A table may turn out to be a log, whose reader takes no noise.
        dropped = "layout" if reader is envs.gridworld else "reward_noise"
        return lambda given: envs.load(name, **given), {key: p for key, p in known.items() if key != dropped}
    others = ["gym:NAME", "log:FILE", *(f"FILE{suffix}" for suffix in READERS)]
    factory = ENVIRONMENTS[checks.choice("environment", name, [*ENVIRONMENTS, *others])]
    return lambda given: _call(name, factory, given), settings_of(factory)


def _algorithm_settings(factory: Factory, words: Sequence[str]) -> dict[str, inspect.Parameter]:
    """Its own, and those of the bonuses or explorers that the words name."""
    known, typed = settings_of(factory), dict(values.split_setting(word) for word in words if "=" in word)
    for part in known.keys() & PARTS.keys():
        for choice in typed.get(part, typed.get(f"algorithm.{part}", next(iter(PARTS[part])))).split(","):
            known = settings_of(PARTS[part][checks.choice(part, choice, PARTS[part])]) | known
    return known


def _assigned(words: Sequence[str], takers: Mapping[str, _Taker]) -> dict[str, _Setting]:
    """Each setting with whatever takes it, under the name of its axis."""
    settings: dict[str, _Setting] = {}
    for typed, text in map(values.split_setting, words):
        prefix, _, name = typed.rpartition(".")
        candidates = {owner: taker for owner, taker in takers.items() if prefix in ("", owner)}
        owners = [owner for owner, taker in candidates.items() if name in taker.known]
        owners = owners or [owner for owner, taker in candidates.items() if taker.takes_others]
        if not owners:
            known = ", ".join(key for taker in takers.values() for key in taker.known)
            raise ValueError(f"Unknown setting {typed!r}. Choose from: {known or 'none'}.")
        if len(owners) > 1:
            raise ValueError(
                f"The environment and the algorithm both take {name}. Write env.{name}= and algorithm.{name}=."
            )
        if any(setting[:2] == (owners[0], name) for setting in settings.values()):
            raise ValueError(f"{typed} is given twice. For several values, write {typed}=A,B.")
        of_a_file = name in ("states", "actions") and "unseen" in takers[owners[0]].known
        if not text.startswith("[") and (name == "terminal" or (of_a_file and not text.isdigit())):  # A list of names.
            value = text.split(",")
        else:
            value = values.parse(typed, text, kind_of(takers[owners[0]].known.get(name, _ANY)))
        axis = f"{owners[0]}_{name}" if prefix or name in ("seed", "step", "episodes") else name
        is_gymnasiums = owners[0] == "env" and name not in takers["env"].known
        settings[axis] = _Setting(owners[0], name, value, not is_gymnasiums)
    return settings


def _axes(settings: Mapping[str, _Setting]) -> dict[str, Any]:
    return {
        axis: list(setting.value) if setting.traceable else {value: value for value in setting.value}
        for axis, setting in settings.items()
        if isinstance(setting.value, values.Several)
    }


def _of(owner: str, settings: Mapping[str, _Setting], point: Mapping[str, Any]) -> dict[str, Any]:
    return {
        setting.name: point.get(axis, setting.value) for axis, setting in settings.items() if setting.owner == owner
    }


def _assemble(name: str, factory: Factory, given: dict[str, Any], mdp: Any) -> Any:
    """Call an algorithm's factory, or that of a part, with those of the settings that it takes."""
    known, parameters = settings_of(factory), inspect.signature(factory).parameters
    arguments = {key: value for key, value in given.items() if key in known}
    for part in known.keys() & PARTS.keys():
        choice = given.get(part, next(iter(PARTS[part])))
        arguments[part] = _assemble(choice, PARTS[part][choice], {"mixture": False} | given, mdp)
    if "mdp" in parameters:
        arguments["mdp"] = mdp
    if "task" in parameters:
        arguments["task"] = CommandExtension(mdp)
    return _call(name, factory, arguments)


def _call(name: str, factory: Factory, arguments: dict[str, Any]) -> Any:
    for key, parameter in inspect.signature(factory).parameters.items():
        if (
            key not in arguments
            and parameter.default is parameter.empty
            and parameter.kind is not parameter.VAR_KEYWORD
        ):
            raise ValueError(f"{name} needs {key}=VALUE.")
    return factory(**arguments)
