"""Each page's Python blocks run in order, in an empty folder and JAX's default precision."""

import re

import jax
import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("error::tvjax.TrackingWarning")
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    jax.config.update("jax_enable_x64", False)
    try:
        for block in blocks(page):
            exec(compile(block, page.name, "exec"), names)
    finally:
        jax.config.update("jax_enable_x64", True)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if heading:
                titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
                assert heading in [title.lower().replace(" ", "-") for title in titles]
