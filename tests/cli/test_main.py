from cli.commands import refusal
from support import python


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
