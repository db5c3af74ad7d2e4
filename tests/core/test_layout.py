"""JAX's inner interfaces change between versions, so one package holds every use of them."""

import ast
import re

import pytest
from support import ROOT, output_of, python

INNER = re.compile(
    r"^jax\.(_src|ad_checkpoint|core|extend|interpreters)\b|^jaxlib\b"
    r"|^jax\.experimental\.(?!multihost_utils\b)"
    r"|\.(\w*jaxpr\w*|aval|eqns|invars|outvars|constvars)$"
)
SOURCES = sorted((ROOT / "tvjax").rglob("*.py"))
TRACING = ROOT / "tvjax/_core/tracing"


def names_in(source):
    """Every name that the code imports, and every dotted name that it reads."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)


def test_only_the_tracing_package_uses_jaxprs_and_inner_modules():
    users = {path for path in SOURCES if any(map(INNER.search, names_in(path.read_text("utf-8"))))}
    assert TRACING / "jaxprs.py" in users
    assert [path for path in users if TRACING not in path.parents] == []


@pytest.mark.parametrize(
    "source", ["from jax import core", "import jax._src.ad", "jax.make_jaxpr(f)", "f(x).jaxpr"]
)
def test_each_kind_of_use_is_seen(source):
    assert any(map(INNER.search, names_in(source)))


def test_importing_tvjax_leaves_the_slow_libraries_for_later():
    code = "import sys, jax, tvjax as tv; print({'optax', 'pandas', 'matplotlib'} & {*sys.modules})"
    code += "; print(jax.jit(tv.losses.huber)(3.0, 0.0))"
    assert output_of(python("-c", code, cwd=ROOT)).split() == ["set()", "2.5"]
