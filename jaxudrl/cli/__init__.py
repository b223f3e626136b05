"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import re
import shlex
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from jaxudrl import __version__

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})

Environment = Annotated[str, typer.Argument(help="A built-in name, gym:NAME, log:FILE, or a .npz, .csv or .txt file.")]
Settings = Annotated[list[str] | None, typer.Argument(help="Arguments of the environment, as NAME=VALUE.")]
Stored = Annotated[Path, typer.Argument(help="What sweep was given as --out.")]
Selection = Annotated[list[str] | None, typer.Option("--at", help="Keep one value of an axis: NAME=VALUE. Repeatable.")]
Versus = Annotated[
    list[str] | None,
    typer.Option(help="Show differences from this setting, on the same seeds: NAME=VALUE. Repeatable."),
]
Tune = Annotated[
    list[str] | None,
    typer.Option(help="Choose this axis's best value on half of the seeds, and show it on the others. Repeatable."),
]
Best = Annotated[str | None, typer.Option(metavar="min|max", help="For --tune, if the metric is your own.")]
Scale = Annotated[str | None, typer.Option(metavar="linear|log")]


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Upside-Down RL and optimistic exploration on finite MDPs, for thousands of seeds at once.

    \b
    Examples:
      jaxudrl demo --out demo
      jaxudrl sweep eudrl two_state alpha=0.6,0.9,1 batch_size=10000 --seeds 1024 --steps 5 --out runs/a
      jaxudrl plot runs/a --metric objective --out objective.png
    """
    if context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder for figures and data.")] = Path("demo"),
    seeds: Annotated[int, typer.Option(help="Seeds per curve.")] = 1024,
) -> None:
    """Compute both papers' main results.

    \b
    Example:
      jaxudrl demo --out demo
    """
    from jaxudrl.demo import demo

    print(demo(out, seeds), f"\nFigures (.png) and data (.nc) are in {out}", sep="\n")


@app.command()
def sweep(
    context: typer.Context,
    algorithm: Annotated[str, typer.Argument(help="A name from `jaxudrl list`, or FILE.py:BUILDER.")],
    steps: Annotated[int, typer.Option(help="Iterations or episodes.")],
    out: Annotated[
        Path,
        typer.Option(help="A folder or a .nc file. The same command resumes it, and a larger one extends it."),
    ],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[ENVIRONMENT] [NAME=VALUE]...", help="See above.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="The number of seeds.")] = 1,
    record: Annotated[str | None, typer.Option(help="Steps to record: a list or a range.")] = None,
    states: Annotated[bool, typer.Option("--states", help="Keep the final states too.")] = False,
    float64: Annotated[bool, typer.Option("--float64", help="Compute in double precision.")] = False,
    backend: Annotated[
        str, typer.Option(metavar="auto|fused|xla", help="fused: one generated kernel on an NVIDIA GPU.")
    ] = "auto",
    keep_states: Annotated[
        bool | None,
        typer.Option(
            "--keep-states/--no-keep-states", help="For more --steps to go on from. Default: if they are small."
        ),
    ] = None,
    accept_upgrade: Annotated[
        bool, typer.Option("--accept-upgrade", help="Go on although another version has changed the program.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="No progress bar and no summary.")] = False,
) -> None:
    """Run an algorithm over settings and seeds.

    ENVIRONMENT is a built-in name, gym:NAME or an MDP file. Each NAME=VALUE goes to the environment or the algorithm,
    whichever takes it; write env.NAME or algorithm.NAME if both do. A list (0.1,0.2) or a range (lin:0:1:11,
    log:0.001:1:4) makes an axis.

    \b
    Examples:
      jaxudrl sweep eudrl_exact gridworld slip=lin:0:0.5:11 horizon=8 --steps 20 --out runs/grid
      jaxudrl sweep ucbvi gym:FrozenLake-v1 scale=log:0.0001:0.01:3 --seeds 64 --steps 2000 --out runs/lake
      jaxudrl sweep ucb_clip mine.csv horizon=10 gap=0.2 --seeds 256 --steps 5000 --out runs/mine
      jaxudrl sweep study.py:build rate=0.1,0.3 --seeds 100 --steps 50 --out runs/study
    """
    import jax

    import jaxudrl as ju
    from jaxudrl.cli import builders, reports, values

    with jax.enable_x64(float64 or jax.enable_x64.value):
        build, axes = builders.builder(algorithm, words or [], steps)
        recorded = None if record is None else values.as_list(values.parse("--record", record, int))
        result = ju.sweep(
            build,
            axes,
            seeds=seeds,
            steps=steps,
            record=recorded,
            path=out,
            states=states,
            progress=not quiet,
            backend=backend,
            keep_states=keep_states,
            accept_upgrade=accept_upgrade,
            attrs={"command": context.obj},
        )
    if not quiet:
        print(reports.summary(result), f"\nSaved in {out}", sep="\n")


@app.command("list")
def list_() -> None:
    """List the algorithms, bonuses and environments, with their settings."""
    from jaxudrl.cli import catalogue

    print(catalogue.listing())


@app.command()
def show(path: Stored, at: Selection = None) -> None:
    """Summarise a stored result, finished or not.

    \b
    Example:
      jaxudrl show runs/grid --at step=10
    """
    from jaxudrl.cli import reports

    print(reports.summary(reports.selected(path, at)))


@app.command()
def plot(
    path: Stored,
    out: Annotated[Path, typer.Option(help="A .png, .pdf or .svg file.")],
    metric: Annotated[str | None, typer.Option(help="Default: objective, regret or error.")] = None,
    kind: Annotated[str, typer.Option(help="curves, quantiles, loglog or heatmap.")] = "curves",
    x: Annotated[str | None, typer.Option(help="The horizontal axis. If not step, the last step is shown.")] = None,
    y: Annotated[str | None, typer.Option(help="A heat map's vertical axis.")] = None,
    hue: Annotated[str | None, typer.Option(help="The axis that takes the colours.")] = None,
    panels: Annotated[str | None, typer.Option(help="An axis that gets a panel for each value.")] = None,
    xscale: Scale = None,
    yscale: Scale = None,
    versus: Versus = None,
    tune: Tune = None,
    best: Best = None,
    at: Selection = None,
) -> None:
    """Plot one metric of a stored result.

    \b
    Examples:
      jaxudrl plot runs/lake --metric regret --kind loglog --out regret.pdf
      jaxudrl plot runs/grid --x slip --out slip.png
      jaxudrl plot runs/lake --versus scale=0.001 --out difference.png
    """
    from jaxudrl.cli import reports

    options = {"x": x, "y": y, "hue": hue, "panels": panels, "xscale": xscale, "yscale": yscale}
    reports.draw(reports.selected(path, at), metric, kind, reports.Comparison(versus, tune, best), out, **options)


@app.command()
def table(
    path: Stored,
    out: Annotated[Path | None, typer.Option(help="A .md, .tex or .txt file. Default: print it.")] = None,
    metric: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: objective, regret or error.")] = None,
    columns: Annotated[str | None, typer.Option(help="An axis whose values go across the table.")] = None,
    versus: Versus = None,
    tune: Tune = None,
    best: Best = None,
    at: Selection = None,
) -> None:
    """Tabulate means and 95% intervals, as text, Markdown or LaTeX.

    \b
    Examples:
      jaxudrl table runs/lake --versus scale=0.001
      jaxudrl table runs/lake --tune scale --out table.tex
    """
    from jaxudrl.cli import reports

    reports.table(reports.selected(path, at), metric, reports.Comparison(versus, tune, best), columns, out)


@app.command()
def export(
    path: Stored,
    out: Annotated[Path, typer.Option(help="A .csv file.")],
    metric: Annotated[
        list[str] | None, typer.Option(help="Repeatable. Default: all with one number per run and step.")
    ] = None,
    summary: Annotated[bool, typer.Option("--summary", help="Means and 95% intervals in place of every seed.")] = False,
    at: Selection = None,
) -> None:
    """Write a stored result as CSV, one line per run and step.

    \b
    Example:
      jaxudrl export runs/lake --summary --out lake.csv
    """
    from jaxudrl.cli import reports

    reports.export(reports.selected(path, at), metric, summary, out)


@app.command()
def solve(
    environment: Environment,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(help="A .csv file for the values and actions of every step.")] = None,
    ties: Annotated[
        str, typer.Option(metavar="first|soonest", help="soonest: of the optimal actions, one that does not dawdle.")
    ] = "first",
) -> None:
    """Solve an MDP by dynamic programming.

    \b
    Examples:
      jaxudrl solve gym:FrozenLake-v1 is_slippery=false --ties soonest
      jaxudrl solve mine.csv horizon=10 initial=home terminal=done --out policy.csv
    """
    from jaxudrl.cli import builders, problems

    if out is not None and out.resolve() == Path(environment.removeprefix("log:")).resolve():
        raise ValueError(f"--out would overwrite {environment}. Give another name.")
    print(problems.solution(builders.single_mdp(environment, settings or []), out, ties))


@app.command()
def lemma(environment: Environment, settings: Settings = None) -> None:
    """Check whether Lemma 4.1 keeps eUDRL from the optimum.

    Every state is a goal, and first commands have the full horizon.

    \b
    Example:
      jaxudrl lemma two_state alpha=0.6
    """
    from jaxudrl.cli import builders, problems

    print(problems.verdict(builders.single_mdp(environment, settings or [])))


@app.command()
def devices() -> None:
    """Report the devices and versions found."""
    from jaxudrl.cli import machine

    print(machine.report())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. A mistake of the user's gives one line on standard error, and a non-zero result."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
        try:
            command = typer.main.get_command(app)
            with command.make_context("jaxudrl", list(words), obj=shlex.join(["jaxudrl", *words])) as context:
                command.invoke(context)
        except typer.Exit as finished:
            return finished.exit_code
        except KeyboardInterrupt as interrupt:
            _complain(str(interrupt) or "Stopped.")
            return 130
        except Exception as error:
            _complain(_explanation(error, words))
            return 2
    return 0


def _explanation(error: Exception, words: list[str]) -> str:
    """One line on a user's mistake. Anything else is a fault of ours, and keeps its traceback."""
    if hasattr(error, "format_message"):
        return f"{error.format_message()} See --help."
    scripts = {str(Path(word.rpartition(":")[0] or word).resolve()) for word in words if ".py" in word}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in scripts]
    if frames or isinstance(error, SyntaxError):
        place = f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}: " if frames else ""
        return f"{place}{type(error).__name__}: {error}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ValueError | OSError):
        return str(error)
    raise error


def _complain(text: str) -> None:
    """One line, without the colour codes that Gymnasium puts in its warnings."""
    print("jaxudrl:", *re.sub(r"\x1b\[\d*m", "", text).split(), file=sys.stderr)
