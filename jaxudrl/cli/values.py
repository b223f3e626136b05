"""Reading the values, lists and ranges that are typed on the command line."""

import json
import re
from typing import Any

import numpy as np

_MAX_RANGE = 10**7
_WORDS = {"true": True, "false": False, "none": None}
_ANSWERS = {"yes": True, "no": False, "on": True, "off": False, "y": True, "n": False, "t": True, "f": False}
_FLAGS = _WORDS | _ANSWERS | {"1": True, "0": False}


class Several(list[Any]):
    """The values of an axis, as opposed to one value that is a list."""


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value]


def split_setting(word: str) -> tuple[str, str]:
    name, equals, text = word.partition("=")
    if not equals or not name or not text:
        raise ValueError(f"Cannot read {word!r}. A setting is NAME=VALUE, without spaces.")
    return name.replace("-", "_"), text


def parse(name: str, text: str, kind: type | None) -> Any:
    """One value or `Several`.

    `kind` is bool, int, float or str if the setting is known to take that, `object` if it takes
    text among other things, and None if nothing is known.
    """
    if kind is not bool and text.startswith(("[", "{")):
        try:
            return json.loads(text)
        except ValueError as error:
            raise ValueError(f"{name}={text} is not JSON such as [[0.5,0.5],[0,1]]: {error}.") from None
    if kind is not bool and text.lower().endswith(".npy"):
        return np.load(text, allow_pickle=False)
    if kind not in (str, bool) and ":" in text and re.match(r"lin|log|[-+.\d]", text):
        return Several(_range(name, text, kind))
    values = [_single(name, part.strip(), kind) for part in text.split(",") if part.strip()]
    return Several(values) if "," in text else values[0]


def _single(name: str, text: str, kind: type | None) -> Any:
    if kind is str:
        return text
    if kind is bool:
        if text.lower() not in _FLAGS:
            raise ValueError(f"{name} needs true or false, not {text!r}.")
        return _FLAGS[text.lower()]
    if kind is None and _ANSWERS.get(text.lower()) is False:  # As text it would count as true.
        raise ValueError(f"{name}={text} may be text or mean false. Write {name}=false, or annotate it as str or bool.")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        number = float(text)
    except ValueError:
        if kind in (None, object):
            return text
        raise ValueError(f"{name} needs a number, not {text!r}.") from None
    whole = number.is_integer() and (kind is int or (kind in (None, object) and text.lstrip("+-").isdigit()))
    return int(number) if whole else number


def _range(name: str, text: str, kind: type | None) -> list[Any]:
    try:
        spacing, first, last, count = text.split(":")
        space = {"lin": np.linspace, "log": np.geomspace}[spacing]
        ends, size = (float(first), float(last)), int(count)
    except (KeyError, ValueError):
        raise ValueError(
            f"Cannot read {name}={text}. A range is lin:FIRST:LAST:COUNT or log:FIRST:LAST:COUNT."
        ) from None
    if not 1 <= size <= _MAX_RANGE or (spacing == "log" and min(ends) <= 0):
        raise ValueError(f"In {name}={text}, the count must be from 1 to {_MAX_RANGE:,}, and the ends of log positive.")
    points = space(*ends, size)  # type: ignore[operator]
    # Twelve digits, so that the label is 0.3 and not 0.30000000000000004.
    return list(dict.fromkeys(round(x) if kind is int else float(f"{x:.12g}") for x in points))
