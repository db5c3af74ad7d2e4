"""What MkDocs and mkdocstrings need to be told, so that the sources stay readable as they are."""

import dataclasses
import inspect
import pkgutil
from pathlib import Path

import griffe
from mkdocs.structure.files import File

EXAMPLES = Path(__file__).parent.parent / "examples"


def on_files(files, config):
    """Put the examples' scripts into the site."""
    for script in sorted(EXAMPLES.glob("*.py")):
        files.append(File.generated(config, f"examples/{script.name}", abs_src_path=str(script)))
    return files


def on_page_markdown(markdown, **_):
    """Point the links to those scripts at their copies."""
    return markdown.replace("](../../examples/", "](../examples/")


class Docstrings(griffe.Extension):
    """Show examples as code, and give trackers and sets the signatures of their constructors."""

    def on_object(self, *, obj, **_):
        if obj.docstring:  # Only a section with the plural title is read as a doctest.
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")

    def on_class(self, *, cls, **_):
        """A `Module` becomes a dataclass when it is defined, which its source does not show."""
        if "__init__" in cls.members or not cls.docstring or cls.parent.is_function:
            return
        if dataclasses.is_dataclass(actual := pkgutil.resolve_name(cls.path)):
            given = inspect.signature(actual).parameters.values()
            parameters = griffe.Parameters(*(_parameter(cls, parameter) for parameter in given))
            cls.set_member("__init__", griffe.Function("__init__", parameters=parameters))


def _parameter(cls, parameter):
    annotation = cls.all_members[parameter.name].annotation
    return griffe.Parameter(
        parameter.name,
        annotation="Point" if str(annotation) == "Entries" else annotation,
        kind=griffe.ParameterKind[parameter.kind.name.lower()],
        default=None if parameter.default is parameter.empty else repr(parameter.default),
    )
