import pytest
from cli.commands import SMALL, refusal
from support import output_of, python


def test_a_refusal_spells_the_readers_options_as_flags(folder, capsys):
    (folder / "ambiguous.csv").write_text("t,a\n01/03/2024 00:00,1\n01/03/2024 01:00,2\n")
    assert "pass --dayfirst or --no-dayfirst" in refusal(["compare", "ambiguous.csv"], capsys)


def test_without_the_extra_it_says_what_to_install(folder):
    code = (
        "import sys; sys.modules['pandas'] = None; import tvjax.__main__ as m; sys.exit(m.main([]))"
    )
    process = python("-c", code, cwd=folder)
    (line,) = process.communicate()[1].splitlines()
    assert process.returncode == 1
    assert 'pip install ".[study]"' in line


COUNTING = """
import collections, jax, tvjax.__main__
events = collections.Counter()
jax.monitoring.register_event_listener(lambda event, **_: events.update([event.split("/")[-1]]))
assert tvjax.__main__.main() == 0
print(events["compile_requests_use_cache"], events["cache_hits"])
"""


@pytest.mark.thorough
def test_a_second_run_compiles_nothing(folder):
    def run(out):
        command = "compare", "load $x^.csv", *SMALL, "--trackers=Adaptive", f"--out={out}"
        process = python("-c", COUNTING, *command, cwd=folder, TVJAX_CACHE=str(folder / "cache"))
        return map(int, output_of(process).split()[-2:])

    (needed, found), (again, found_again) = run("first"), run("second")
    assert found < needed
    assert found_again == again > 0


CACHED = """
import pathlib, warnings, jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from tvjax.cli.compilations import kept_compilations

hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))

def command():
    hits.clear(), jax.clear_caches(), reset_cache()
    jax.config.update("jax_compilation_cache_dir", None)
    with warnings.catch_warnings(record=True) as caught, kept_compilations():
        jax.lax.sin(1.0), jax.lax.cos(1.0)
    print(sum(hits), len(caught))

def files(pattern):
    return pathlib.Path("cache/compiled").glob(pattern)

command()
for file in files("jit_sin*-cache"):  # Cut, and read since.
    file.write_bytes(file.read_bytes()[:100])
command(), command()
for file in [*files("jit_sin*-atime"), *files("jit_cos*")]:  # Killed between its two files.
    file.unlink()
command(), command()
"""


@pytest.mark.thorough
def test_a_damaged_cache_mends_itself(folder):
    lines = output_of(python("-c", CACHED, cwd=folder, TVJAX_CACHE="cache")).splitlines()
    hits, warned = zip(*(map(int, line.split()) for line in lines), strict=True)
    assert hits == (0, 1, 2, 0, 2)
    assert not any(warned)
