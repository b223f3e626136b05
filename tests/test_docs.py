"""The manual's examples and the experiments run."""

import re
import runpy
import shlex
import sys
import types
from pathlib import Path

import pytest

from jaxudrl.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXPERIMENTS = [
    path for path in sorted((ROOT / "experiments").glob("*.py")) if path.stem not in ("common", "all_figures")
]


def blocks(page):
    """Each fenced block as (language, the file name after it, text)."""
    return re.findall(r"^```(\w*) ?(\S*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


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


@pytest.mark.parametrize("script", EXPERIMENTS, ids=lambda script: script.stem)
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


def test_links_lead_somewhere_and_the_reference_is_current():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
    assert runpy.run_path(str(ROOT / "docs/make_api.py"))["page"]() == (ROOT / "docs/api.md").read_text(
        encoding="utf-8"
    )
