"""The code in the pages and docstrings runs, and the reference holds every public name."""

import doctest
import importlib
import inspect
import pkgutil
import re
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT, thorough_except

import tvjax as tv
import tvjax.study

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("tvjax/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.fixture
def as_a_new_user(tmp_path, monkeypatch):
    """An empty folder and JAX's default precision."""
    monkeypatch.chdir(tmp_path)
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("error::tvjax.TrackingWarning")
@pytest.mark.usefixtures("as_a_new_user")
@pytest.mark.parametrize(
    "page",
    thorough_except([ROOT / "README.md"], list(filter(blocks, PAGES))),
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_the_code_runs(page):
    names = {"__name__": "page"}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.filterwarnings("error::tvjax.TrackingWarning")
@pytest.mark.usefixtures("as_a_new_user")
@pytest.mark.parametrize("module", WITH_EXAMPLES)
@pytest.mark.thorough
def test_the_examples_in_docstrings_print_what_they_show(module):
    names = {"tv": tv, "jax": jax, "jnp": jnp, "np": np}
    runner = doctest.DocTestRunner(verbose=False)
    for test in doctest.DocTestFinder().find(importlib.import_module(module), globs=names):
        runner.run(test)
    assert runner.failures == 0
    source = inspect.getsource(importlib.import_module(module))
    assert runner.tries == source.count(">>> "), "an example was not found"


def public_objects():
    for module in (tv, tv.guarantees, tv.losses, tv.problems, tvjax.study):
        own = [n for n, x in vars(module).items() if inspect.getmodule(x) is module and n[0] != "_"]
        for name in getattr(module, "__all__", own):
            if not inspect.ismodule(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value


def public_methods(cls):
    for name, member in inspect.getmembers(cls):
        is_public = name[0] != "_" or name in ("__call__", "__getitem__")
        member = property(member.func) if isinstance(member, cached_property) else member
        code = member.fget if isinstance(member, property) else member
        if is_public and inspect.isroutine(code) and "tvjax" in str(inspect.getmodule(code)):
            yield name, member


def test_every_public_name_is_in_the_reference():
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    listed = [pkgutil.resolve_name(name) for name in re.findall(r"^::: (.*)", text, re.MULTILINE)]
    assert [name for name, value in public_objects() if value not in listed] == []


def test_every_public_name_says_what_it_takes_and_returns():
    routines = {name: value for name, value in public_objects() if inspect.isroutine(value)}
    for name, cls in public_objects():
        if inspect.isclass(cls):
            # A dataclass without a docstring is given its signature for one.
            assert not (cls.__doc__ or "(").removeprefix(cls.__name__).startswith("("), name
            routines |= {f"{name}.{method}": value for method, value in public_methods(cls)}
    for cls in ("Problem", "Autoregression"):
        del routines[f"tvjax.problems.{cls}.prepare"]  # A field, whose default is a function.
    for name, routine in routines.items():
        assert (text := inspect.getdoc(routine)), name
        if not isinstance(routine, property):
            signature = inspect.signature(routine)
            arguments = signature.parameters.keys() - {"self"}
            assert [a for a in arguments if not re.search(rf"\b{a}: ", text)] == [], name
            assert signature.return_annotation is None or "Returns:" in text, name


def test_links_lead_somewhere():
    for page in PAGES:
        for target, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if heading:
                titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
                assert heading in [title.lower().replace(" ", "-") for title in titles]
