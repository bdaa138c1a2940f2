"""The docs site. Its pages are plain Markdown, to read well in the repository too, so Sphinx's directives are added here."""

import inspect
import pkgutil
import re
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

import sb3_visgen

project = html_title = "sb3_visgen"
release = sb3_visgen.__version__
copyright = "The sb3_visgen contributors, under the MIT licence"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_copybutton"]
myst_heading_anchors = 4
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_member_order = "bysource"
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_copy_source = False

SIDEBAR = {
    "Start": "tutorial",
    "How-to guides": "own_env choosing evaluation observations deployment diagnosis export zoo sweeps long_runs extending",
    "Methods": "robustify any_agent robust_training cnsn network_randomization off_policy extractors",
    "Research": "results claims benchmarks papers differences citing",
    "Reference": "api speed limits changelog contributing",
}
# Pages that show a file from the root of the repository
ROOT_PAGES = {"changelog": "CHANGELOG.md", "contributing": "CONTRIBUTING.md"}
# A row of a table in docs/api/ that begins with a public name
API_ROW = re.compile(r"^\| `(sb3_visgen\.[\w.]+)` \|", re.MULTILINE)
PUBLIC_NAMES = {
    name.rpartition(".")[2]: name
    for page in Path(__file__).parent.glob("api/*.md")
    for name in API_ROW.findall(page.read_text(encoding="utf-8"))
}
# Methods that have a docstring, but serve only the package itself
INTERNAL = {"encode", "find", "n_colors", "observe", "prepare", "redraw"}


def toctree(pages: list[str], caption: str = "") -> str:
    return "\n".join(["", "```{toctree}", ":hidden:", *[f":caption: {caption}"] * bool(caption), *pages, "```", ""])


def api_entry(name: str) -> str:
    """Document a function, or a class with those of its own methods that have a docstring."""
    target = pkgutil.resolve_name(name)
    if not inspect.isclass(target):
        return f".. autofunction:: {name}\n"
    own = [key for key, value in vars(target).items() if inspect.isroutine(value) or inspect.isdatadescriptor(value)]
    members = [key for key in own if not key.startswith("_") and key not in INTERNAL and getattr(target, key).__doc__]
    if issubclass(target, (sb3_visgen.evaluation.GeneralizationResult, sb3_visgen.evaluation.Comparison)):
        members.append("save")
    return f".. autoclass:: {name}\n" + f"   :members: {', '.join(members)}\n" * bool(members)


def add_directives(app: Sphinx, page: str, source: list[str]) -> None:
    text = source[0]
    for name, file in ROOT_PAGES.items():
        text = text.replace(f"](../{file}", f"]({name}.md")
    if page == "index":
        text += "".join(toctree(pages.split(), caption) for caption, pages in SIDEBAR.items())
    elif page in ROOT_PAGES:
        app.env.note_dependency(path := Path(app.srcdir).parent / ROOT_PAGES[page])
        text = path.read_text(encoding="utf-8").replace("](docs/", "](")
    elif page == "api":
        text += toctree(re.findall(r"\]\((api/\w+)\.md\)", text))
    elif page.startswith("api/"):
        entries = "\n".join(map(api_entry, API_ROW.findall(text)))
        text = API_ROW.sub(r"| {py:obj}`~\1` |", text) + f"\n```{{eval-rst}}\n{entries}```\n"
    source[0] = text


def add_links(app: Sphinx, what: str, name: str, target: Any, options: Any, lines: list[str]) -> None:
    """Link the pages and the public names that a docstring mentions."""

    def link(match: re.Match[str]) -> str:
        return f":py:obj:`~{PUBLIC_NAMES[match[1]]}`" if match[1] in PUBLIC_NAMES else match[0]

    for index, line in enumerate(lines):
        line = re.sub(r"``docs/(\w+)\.md``", r":doc:`/\1`", line)
        lines[index] = re.sub(r"(?:`|:class:)`(\w+)``?", link, line)


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_directives)
    app.connect("autodoc-process-docstring", add_links)
