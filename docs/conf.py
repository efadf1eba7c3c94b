"""Sphinx's settings for the manual. `make docs` builds it."""

import inspect
import pkgutil
import re
import textwrap
from os.path import commonpath
from pathlib import Path

import tvm

project, release = "tvm-relay", tvm.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "code"  # Docstrings quote names with single backticks.
add_module_names = False
autodoc_default_options = {"members": True, "undoc-members": True, "imported-members": True}
autodoc_preserve_defaults = True

MODULES = [
    pkgutil.resolve_name(name)
    for page in sorted(Path(__file__).parent.glob("api/*.md"))
    for name in re.findall(r"automodule:: (\S+)", page.read_text())
]


def load_lazy_names(*packages: str) -> None:
    """autodoc lists what a package holds, and a lazy name is there only after its first use."""
    for package in map(pkgutil.resolve_name, packages):
        for name in inspect.getclosurevars(package.__getattr__).nonlocals["names"]:
            getattr(package, name)


def keep_drawings(app, what, name, obj, options, lines: list[str]) -> None:
    """A paragraph with indented lines is a drawing or code, and is shown as it is."""
    paragraphs = [
        "::\n\n" + textwrap.indent(text, "    ") if "\n " in f"\n{text}" else text
        for text in "\n".join(lines).split("\n\n")
    ]
    # Markdown lets a word go on after a quoted name, as in `Let`s.
    lines[:] = re.sub(r"(`\w+`)(?=\w)", r"\1\\ ", "\n\n".join(paragraphs)).split("\n")


def home(thing: object) -> str | None:
    """Of the documented modules that offer `thing`, the nearest to where it is defined."""
    origin = (getattr(thing, "__module__", None) or "").replace(".", "/")
    offers = [m.__name__ for m in MODULES if any(each is thing for each in vars(m).values())]

    def distance(module: str) -> tuple[int, int]:
        return -len(commonpath([origin, module.replace(".", "/")])), len(module)

    return min(offers, key=distance, default=None) if origin.startswith("tvm/") else None


def skip_imports(app, what, name, thing, skip: bool, options) -> bool | None:
    """Modules pass names on to each other. Each is documented once."""
    module = app.env.current_document.autodoc_module
    return True if what == "module" and home(thing) != module else None


def setup(app) -> None:
    load_lazy_names("tvm", "tvm.driver.tvmc", "tvm.runtime", "tvm.te")
    app.connect("autodoc-process-docstring", keep_drawings)
    app.connect("autodoc-skip-member", skip_imports)
