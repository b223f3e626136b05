"""A summary over seeds as a table for a paper, a README or a terminal."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxudrl.analysis.means import Baseline, differences, student
from jaxudrl.analysis.metrics import at_last_step, texts_of, with_dims
from jaxudrl.analysis.tuning import Tuned

_MAX_CELLS = 10_000
# pdfLaTeX stops at these characters, and the other engines' default fonts drop them.
_SYMBOLS = "αβγδεϵζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ≤≥≈∞"
_SYMBOL_NAMES = """alpha beta gamma delta varepsilon epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau
upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega leq geq approx infty"""
_LATEX = {
    **{sign: f"$\\{name}$" for sign, name in zip(_SYMBOLS, _SYMBOL_NAMES.split(), strict=True)},
    "−": "$-$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "`": r"\textasciigrave{}",
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # After the end of a row they would be its options.
}


class _Estimate(NamedTuple):
    mean: float
    half: float
    note: str


Cell = str | _Estimate


def table(
    data: xr.DataArray | xr.Dataset | Tuned,
    format: str = "markdown",
    *,
    columns: str | None = None,
    baseline: Baseline | None = None,
    confidence: float = 0.95,
) -> str:
    """Each setting's mean at the last step, ± the half-width of Student's interval, as text.

    Means are rounded to the second digit of their half-width. Names and labels are escaped, so they
    appear as they were typed. Where some means have fewer seeds than others, each says how many.

    Args:
        data: a metric; a result, for all its metrics that have one number per run and step; or what
            `tuned` gave, for the chosen settings too.
        format: `"markdown"`, `"latex"` (a `tabular` for the `booktabs` package) or `"text"`.
        columns: an axis whose values go across the table. The others go down.
        baseline: show the differences from this setting on the same seeds, as `paired` does.
        confidence: the level of the intervals.

    Example:
        ```python
        def learner(scale):
            return ju.explore.ucbvi(ju.envs.river_swim(), ju.bonuses.hoeffding(scale))


        regret = ju.sweep(learner, {"scale": [0.03, 0.1, 0.3]}, seeds=16, steps=100).regret
        print(ju.analysis.table(regret))
        print(ju.analysis.table(regret, "latex", baseline={"scale": 0.1}))
        ```
    """
    if format not in _FORMATS:
        raise ValueError(f"Unknown format {format!r}. Choose from: {', '.join(_FORMATS)}.")
    metrics = [with_dims(metric, "seed") for metric in _metrics(data)]
    metrics = [at_last_step(metric if baseline is None else differences(metric, baseline)) for metric in metrics]
    dims = [str(dim) for dim in metrics[0].dims if dim not in ("seed", "step")]
    if columns is not None and columns not in dims:
        raise ValueError(f"Cannot put {columns!r} across the table. The axes are: {', '.join(dims) or 'none'}.")
    if (size := len(metrics) * math.prod(metrics[0].sizes[dim] for dim in dims)) > _MAX_CELLS:
        raise ValueError(f"That would be {size:,} means; the limit is {_MAX_CELLS:,}. Select some values.")

    down = [dim for dim in dims if dim != columns]
    labels = {dim: texts_of(metrics[0][dim].values) for dim in dims}
    settings = _settings(data, metrics[0], dims) if isinstance(data, Tuned) else {}
    header: list[Cell] = [*down, *(() if columns else settings)]
    body: list[list[Cell]] = [list(row) for row in itertools.product(*(labels[dim] for dim in down))]
    if not columns:
        for texts in settings.values():
            for row, text in zip(body, texts.values.ravel(), strict=True):
                row.append(text)
    names = len(header)
    prefix = f"{columns} = " if columns and metrics[0][columns].dtype.kind not in "OU" else ""

    for metric in metrics:
        order = [*down, *filter(None, [columns])]
        found = student(metric.squeeze("step") if "step" in metric.dims else metric, confidence).transpose(*order)
        title = str(metric.name or "mean").replace("_", " ") if baseline is None else str(metric.name)
        title += f" at step {metric.step.item():,}" if "step" in metric.coords else ""
        across = [f"{title}, " * (len(metrics) > 1) + prefix + x for x in labels[columns]] if columns else [title]
        header += across
        notes = (
            [
                [f"{name} = {text}" for text in texts.transpose(*order).values.ravel()]
                for name, texts in settings.items()
            ]
            if columns
            else []
        )
        counts = found.seeds.values.ravel()
        notes += [[f"{count} seeds" for count in counts]] * (len(set(counts) - {0}) > 1)
        means, highs = found["mean"].values.ravel(), found.high.values.ravel()
        for place, (mean, high) in enumerate(zip(means.tolist(), highs.tolist(), strict=True)):
            body[place // len(across)].append(_Estimate(mean, high - mean, ", ".join(note[place] for note in notes)))
    return _FORMATS[format]([header, *body], names)


def _metrics(data: Any) -> list[Any]:
    if not isinstance(data, xr.Dataset):
        return [data.data if isinstance(data, Tuned) else data]
    found = [metric for name, metric in data.items() if "." not in str(name)]  # States have a dot in their names.
    found = [metric for metric in found if metric.name != "state" and metric.dims[-1:] in (("step",), ("seed",))]
    if not found:
        raise ValueError("This result has no metric with one number per run and step. Pass one metric.")
    return found


def _settings(found: Tuned, metric: xr.DataArray, dims: Sequence[str]) -> dict[str, xr.DataArray]:
    """The text of each tuned axis's choices, at the metric's points."""
    texts = {}
    for name, values in found.settings.items():
        chosen = texts_of(values.values.ravel())
        edges = found.at_edge[name].transpose(*values.dims).values.ravel()
        marked = [text + " (edge)" * bool(edge) for text, edge in zip(chosen, edges, strict=True)]
        text = values.copy(data=np.array(marked, object).reshape(values.shape))
        texts[str(name)] = text.sel({dim: metric[dim].values for dim in dims}).transpose(*dims)
    return texts


def _numbers(estimate: _Estimate) -> list[str]:
    """The mean, and the half-width if there is one, to the same last digit."""
    mean, half, _ = estimate
    if not (math.isfinite(mean) and math.isfinite(half)):
        return [] if math.isnan(mean) else [f"{mean:z.5g}"]
    if half <= 1e-12 * abs(mean):  # The seeds agree, but for the rounding of their mean.
        return [f"{mean:z.5g}", "0"]
    last = math.floor(math.log10(float(f"{half:.2g}"))) - 1
    first = math.floor(math.log10(max(abs(mean), half)))
    power = 0 if -4 <= first <= 6 else first
    return [
        f"{round(x, -last) / 10**power:z.{max(power - last, 0)}f}" + f"e{power}" * bool(power) for x in (mean, half)
    ]


def _spelled(cell: Cell, escaped: Callable[[str], str], numbers: Callable[[list[str]], str]) -> str:
    if isinstance(cell, str):
        return escaped(re.sub(r"[\s\x00-\x1f\x7f]+", " ", cell))
    shown = _numbers(cell)
    return numbers(shown) + (f" ({_spelled(cell.note, escaped, numbers)})" if cell.note else "") if shown else ""


def _aligned(rows: list[list[Cell]], names: int, escaped: Callable[[str], str], numbers: Any) -> list[list[str]]:
    """The first `names` columns go to the left, and the numbers to the right."""
    texts = [[_spelled(cell, escaped, numbers) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*texts, strict=True)]
    return [[(x.ljust if i < names else x.rjust)(widths[i]) for i, x in enumerate(row)] for row in texts]


def _text(rows: list[list[Cell]], names: int) -> str:
    return "\n".join("  ".join(row).rstrip() for row in _aligned(rows, names, str, " +/- ".join))


def _markdown(rows: list[list[Cell]], names: int) -> str:
    header, *body = _aligned(rows, names, lambda text: re.sub(r"([\\`*_\[\]<>|~$&])", r"\\\1", text), " ± ".join)
    rule = ["-" * (len(title) - 1) + ("-" if place < names else ":") for place, title in enumerate(header)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def _latex(rows: list[list[Cell]], names: int) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([-',])(?=\1)", r"\1{}", text.translate(str.maketrans(_LATEX)))  # Pairs would be ligatures.

    def numbers(shown: list[str]) -> str:
        formula = re.sub(r"e([-+]?)0*(\d+)", r" \\times 10^{\1\2}", r" \pm ".join(shown))
        return "$" + formula.replace("{+", "{").replace("inf", r"\infty") + "$"

    header, *body = (" & ".join(row) + r" \\" for row in _aligned(rows, names, escaped, numbers))
    begin = rf"\begin{{tabular}}{{{'l' * names}{'r' * (len(rows[0]) - names)}}}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


_FORMATS = {"markdown": _markdown, "latex": _latex, "text": _text}
