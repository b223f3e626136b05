"""The manual's examples and the experiments run."""

import inspect
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxudrl as ju
from jaxudrl import demo
from jaxudrl.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXPERIMENTS = [
    path for path in sorted((ROOT / "experiments").glob("*.py")) if path.stem not in ("common", "all_figures")
]


def blocks(page):
    """Each fenced block as (language, the file name after it, text)."""
    return re.findall(r"^```(\w*) ?(\S*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def public(owner, path):
    """Every public function, class, method and property under `owner`, by its full name."""
    if inspect.ismodule(owner):
        members = {name: getattr(owner, name) for name in owner.__all__}
    else:
        kinds = types.FunctionType | property
        members = {name: x for name, x in vars(owner).items() if isinstance(x, kinds) and not name.startswith("_")}
    for name, member in members.items():
        yield f"{path}.{name}", member
        if inspect.ismodule(member) or inspect.isclass(member):
            yield from public(member, f"{path}.{name}")


PUBLIC = dict([*public(ju, "jaxudrl"), *public(demo, "jaxudrl.demo")])
EXAMPLES = [
    pytest.param(textwrap.dedent(text), id=name)
    for name, member in PUBLIC.items()
    for text in re.findall(r"```python\n(.*?)```", member.__doc__ or "", re.DOTALL)
]


@pytest.fixture
def slurm(monkeypatch):
    """A cluster in this process stands in for SLURM."""
    from distributed import LocalCluster

    class Cluster(LocalCluster):
        def __init__(self, **_):
            super().__init__(
                n_workers=0, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address="127.0.0.1:0"
            )

        def scale(self, jobs):
            return super().scale(min(jobs, 1))  # Closing scales to zero.

    monkeypatch.setitem(sys.modules, "dask_jobqueue", types.SimpleNamespace(SLURMCluster=Cluster))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_every_block_runs(page, tmp_path, monkeypatch, slurm):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    scope = {}
    for language, name, text in blocks(page):
        if name:
            Path(name).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), scope)
        else:
            assert language == "sh"
            for words in filter(None, (shlex.split(line, comments=True) for line in text.splitlines())):
                # .ci/run runs the README's two set-up commands, one of which is this test suite.
                if not (page.name == "README.md" and words[:3] == ["python3", "-m", "venv"]):
                    assert (words[0], main(words[1:])) == ("jaxudrl", 0)


@pytest.mark.parametrize("example", EXAMPLES)
@pytest.mark.slow
def test_every_docstring_example_runs(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(example, {"jax": jax, "np": np, "ju": ju})


@pytest.mark.parametrize("script", EXPERIMENTS, ids=lambda script: script.stem)
@pytest.mark.slow
def test_experiments_make_the_docs_figures(script, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [str(script), "--quick", "--out", str(tmp_path)])
    runpy.run_path(str(script))
    assert [path.name for path in tmp_path.iterdir()] == [f"{script.stem}.png"]
    assert any(f"figures/{script.stem}.png" in page.read_text(encoding="utf-8") for page in PAGES)
    if script.stem == "counterexample":
        assert float(re.search(r"largest ([\d.]+)", capsys.readouterr().out)[1]) >= 0.125


def test_the_demo_writes_its_files_and_its_table(tmp_path, capsys):
    assert main(["demo", "--seeds", "16", "--out", str(tmp_path)]) == 0
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        f"{name}.{suffix}" for name in ("figure1", "alpha", "ucb_clip") for suffix in ("png", "nc")
    }
    rows = re.findall(r"([\d.]+) \+/- ([\d.]+) +([\d.]+)", capsys.readouterr().out)
    assert len(rows) == 11
    assert all(abs(float(mean) - float(closed)) < 2 * float(half) + 0.01 for mean, half, closed in rows)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_plain_reference_lists_every_public_name():
    parts = re.split(r"^## `(?:ju|jaxudrl)\b(.*)`$", (ROOT / "docs/api.md").read_text(encoding="utf-8"), flags=re.M)
    for module, text in zip(parts[1::2], parts[2::2], strict=True):
        owner = demo if module == ".demo" else PUBLIC.get(f"jaxudrl{module}", ju)
        names = {name for name in owner.__all__ if not inspect.ismodule(getattr(owner, name))}
        listed = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", text, re.M))))
        methods = {name.rpartition(".")[2] for name in PUBLIC if name.startswith("jaxudrl.CommandExtension.")}
        assert names == listed - (methods if owner is ju else set())
    assert {f"jaxudrl{module}" for module in parts[1::2]} >= {n for n, x in PUBLIC.items() if inspect.ismodule(x)}


def test_the_manual_builds_strictly_with_every_public_name(tmp_path):
    command = ["mkdocs", "build", "--strict", "-f", ROOT / "docs/site/mkdocs.yml", "-d", tmp_path]
    built = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    page = (tmp_path / "api.html").read_text(encoding="utf-8")
    assert [name for name, x in PUBLIC.items() if f'id="{name}"' not in page and not inspect.ismodule(x)] == []
    assert re.findall(r".*`.*", page) == []  # A backtick is left where markup was misread.
    assert page.count('<details class="example"') >= len(EXAMPLES) > 10
    assert [path.name for path in tmp_path.glob("*.html") if "```" in path.read_text(encoding="utf-8")] == []
