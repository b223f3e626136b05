"""Write docs/api.md from the signatures and docstrings: `python docs/make_api.py`."""

import inspect
from pathlib import Path

import jaxudrl as ju
from jaxudrl import demo

INTRODUCTION = """# API reference

Every public name, with `import jaxudrl as ju`. `help(name)` gives its arguments and results in full.
Invalid input raises `ValueError` or a subclass. Axis letters: S states, A actions, H horizon, G goals,
R rewards, B trajectories. `python docs/make_api.py` writes this page.
"""


def own(module):
    """A module's `__all__`, or else the public functions and classes that it defines."""
    if hasattr(module, "__all__"):
        return {name: getattr(module, name) for name in module.__all__}
    defined = {name: x for name, x in vars(module).items() if getattr(x, "__module__", None) == module.__name__}
    return {name: x for name, x in defined.items() if not name.startswith("_")}


def call(name, value):
    if inspect.isclass(value) and issubclass(value, Exception):
        return name
    parameters = []
    for parameter in inspect.signature(value).parameters.values():
        default = parameter.default
        shown = getattr(default, "__name__", repr(default))
        text = "**" * (parameter.kind is parameter.VAR_KEYWORD) + parameter.name
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        if parameter.name != "self" and not parameter.name.startswith("_"):
            parameters.append(text if default is parameter.empty else f"{text}={shown}")
    return f"{name}({', '.join(parameters)})"


def section(title, members):
    lines = [f"## {title}", "", "| Name | What it is |", "| --- | --- |"]
    for name, value in members.items():
        summary = " ".join(inspect.getdoc(value).split("\n\n")[0].split())
        lines.append(f"| `{call(name, value)}` | {summary} |")
    return "\n".join(lines) + "\n"


def page():
    top = own(ju)
    sections = [section("`ju`", {name: x for name, x in top.items() if not inspect.ismodule(x)})]
    for kind in (ju.MDP, ju.CommandExtension):
        methods = {name: x for name, x in vars(kind).items() if inspect.isfunction(x) and not name.startswith("_")}
        methods.pop("model", None)
        sections.append(section(f"Methods of `ju.{kind.__name__}`", methods))
    sections += [section(f"`ju.{name}`", own(module)) for name, module in top.items() if inspect.ismodule(module)]
    return "\n".join([INTRODUCTION, *sections, section("`jaxudrl.demo`", own(demo))])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
