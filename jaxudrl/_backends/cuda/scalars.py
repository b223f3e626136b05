"""Operations on single numbers, in C. They follow StableHLO where C leaves the result open; see `prelude.cuh`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}

_OPERATORS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "and": "&", "or": "|", "xor": "^"}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_LIBRARY = """acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor lgamma log log1p
log2 nextafter rsqrt sin sinh sqrt tan tanh"""
_OF_FLOATS = {name: name for name in _LIBRARY.split()} | {"abs": "fabs", "rem": "fmod", "erf_inv": "erfinv"}
_OF_INTEGERS = {"abs": "magnitude", "div": "divide", "rem": "modulo", "clz": "leading_zeros"}
_HELPERS = "sign shift_left shift_right_logical shift_right_arithmetic threefry2x32 logaddexp"
_OF_ANY = {name: name for name in _HELPERS.split()}
_OF_ANY |= {"max": "larger", "min": "smaller", "is_finite": "isfinite", "population_count": "ones_in"}
_SPECIAL = "neg not pow round integer_pow select_n convert_element_type low_word high_word"

ELEMENTWISE = frozenset({*_OPERATORS, *_ARITHMETIC, *_OF_FLOATS, *_OF_INTEGERS, *_OF_ANY, *_SPECIAL.split()})
# These take many instructions, so they are worth sharing among all threads and never worth repeating.
COSTLY = frozenset({*_OF_FLOATS, "div", "pow", "threefry2x32"} - {"abs", "floor", "ceil"})


def c_type(dtype: Any) -> str:
    return C_TYPES[dtype.name]


def literal(value: Any, dtype: Any) -> str:
    number = np.asarray(value, dtype)[()]
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind == "f" and np.isfinite(number):
        return f"({float(number).hex()}{'f' * (dtype.itemsize == 4)})"
    if dtype == np.int32 and number > -(2**31):
        return f"({number})"
    bits = int(number.view(f"u{dtype.itemsize}"))
    return f"with_bits<{c_type(dtype)}>({bits:#x}ull)"


def neutral(name: str, dtype: Any) -> np.ndarray:
    """What a reduction with this operation starts from."""
    if name in ("max", "min", "logaddexp"):
        limits: Any = {"f": (-np.inf, np.inf), "b": (False, True)}.get(dtype.kind)
        return np.asarray((limits or (np.iinfo(dtype).min, np.iinfo(dtype).max))[name == "min"], dtype)
    return ~np.zeros((), dtype) if name == "and" else np.asarray(name == "mul", dtype)


def formula(name: str, args: Sequence[str], operand: Any, result: Any, params: Mapping[str, Any]) -> str:
    """An expression that is right once it is converted to the dtype `result`. `operand` is the first one's dtype."""
    first, is_float = args[0], operand.kind == "f"
    wrapping = f"({'unsigned long long' if result.itemsize == 8 else 'unsigned'})" if result.kind in "iu" else ""
    if name in _OPERATORS:
        return f"{first} {_OPERATORS[name]} {args[1]}"
    if name in _ARITHMETIC:
        cast = wrapping or f"({c_type(result)})" * (operand != result)
        return f"{cast}{first} {_ARITHMETIC[name]} {cast}{args[1]}"
    if function := _OF_ANY.get(name) or (_OF_FLOATS if is_float else _OF_INTEGERS).get(name):
        return f"{function}({', '.join(args)})"
    match name:
        case "div":
            return f"{first} / {args[1]}"
        case "neg":
            return f"-{wrapping}{first}"
        case "not":
            return f"!{first}" if operand.kind == "b" else f"~{first}"
        case "pow":
            return f"pow({first}, ({c_type(result)}){args[1]})"
        case "round":
            return f"{'rint' if params['rounding_method'].name == 'TO_NEAREST_EVEN' else 'round'}({first})"
        case "integer_pow":
            return f"{'1 / ' * (params['y'] < 0)}power<{abs(params['y'])}>({wrapping}{first})"
        case "select_n" if operand.kind == "b":
            return f"{first} ? {args[-1]} : {args[1]}"
        case "select_n":
            return "".join(f"{first} <= {case} ? {x} : " for case, x in enumerate(args[1:-1])) + args[-1]
        case "convert_element_type" if is_float and result.kind in "iu":
            return f"saturated<{c_type(result)}>({first})"
        case "high_word":
            return f"{first} >> 32"
    assert name in ("convert_element_type", "low_word"), name
    return first
