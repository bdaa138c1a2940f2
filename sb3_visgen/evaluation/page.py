"""The one HTML page, which holds its pictures and so opens offline. It is a title and a list of blocks."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from sb3_visgen.evaluation.tables import Table


@dataclass(frozen=True)
class Heading:
    text: str
    kind = "heading"


@dataclass(frozen=True)
class Note:
    text: str
    kind = "note"


@dataclass(frozen=True)
class Picture:
    """
    :param description: For readers who cannot see it
    :param caption: Shown above it
    """

    png: bytes
    description: str
    caption: str = ""
    kind = "picture"


@dataclass(frozen=True)
class Video:
    mp4: bytes
    kind = "video"


@dataclass(frozen=True)
class TableBlock:
    """
    :param stills: A PNG, or None, to show before each row
    :param is_warning: Whether to mark it as something that went wrong
    """

    table: Table
    stills: Sequence[bytes | None] = ()
    is_warning: bool = False
    kind = "table"


Block = Heading | Note | Picture | Video | TableBlock


def render_page(title: str, blocks: Sequence[Block]) -> str:
    return _template().render(title=title, blocks=blocks)


def render_block(block: Block) -> str:
    """The block alone, for a notebook."""
    return str(vars(_template().module)["show"](block))


def _data_url(content: bytes, media_type: str = "image/png") -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, keep_trailing_newline=True)
    environment.filters["data_url"] = _data_url
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
