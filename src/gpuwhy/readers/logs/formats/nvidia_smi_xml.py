"""`nvidia-smi -q -x`, once or in a loop. Each GPU's element is parsed alone, so no DTD or entity is ever seen."""

import re
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

import polars as pl

from gpuwhy.model.progress import report_progress
from gpuwhy.readers.logs.formats._smi_report import known_values, rows_of_report
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.stages import POLL, RawLog
from gpuwhy.readers.source import Source

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

NAME = "nvidia-smi XML"
PRIORITY = 80

_ENTRIES = ("mig_device", "process_info")
_UNREAD = ("supported_clocks", "accounted_processes", "vgpus")
_STRAY_AMPERSAND = r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)"
_SCHEMA = {POLL: pl.Int64, "section": pl.Int64, "entry": pl.Int64, "path": pl.String, "value": pl.String}
_BATCH_VALUES = 200_000


def locate(log: Source) -> int | None:
    return log.find(r"<\?xml|<nvidia_smi_log", holding="<nvidia_smi_log")


def read(log: Source, options: ReadOptions) -> RawLog:
    text = log.text()
    if b"<!ENTITY" in text:
        raise log.refusal("its XML declares entities, which nvidia-smi never does and gpuwhy does not resolve.")
    frames, values, damaged = [], [], 0
    sections = list(_sections(text))
    indexes = {bus: str(index) for index, bus in enumerate(sorted({bus for _, _, bus, _ in sections}))}
    for section, (poll, time, bus, span) in enumerate(sections):
        gpu = _parsed(text[span])
        if gpu is None:
            damaged += 1
            continue
        found = [(0, "bus", bus), (0, "index", indexes[bus]), (0, "timestamp", time), *_values(gpu, "", 0, count(1))]
        values += [(poll, section, *value) for value in found]
        if len(values) > _BATCH_VALUES:
            report_progress(f"Reading {log.name}", section, len(sections))
            frames.append(known_values(pl.DataFrame(values, _SCHEMA, orient="row")))
            values = []
    raw = rows_of_report(pl.concat([*frames, known_values(pl.DataFrame(values, _SCHEMA, orient="row"))]))
    raw.skipped_lines = damaged
    return raw


def _sections(text: bytes) -> Iterator[tuple[int, str | None, str, slice]]:
    """The poll, time, bus and place of each `gpu` element, which may be cut short."""
    poll, time, seen = 0, None, set[str]()
    marks = list(re.finditer(rb'<timestamp>([^<]{0,80})</timestamp>|<gpu id="([^"<]{0,40})"', text))
    for mark, limit in zip(marks, [*(mark.start() for mark in marks[1:]), len(text)], strict=False):
        bus = (mark[2] or b"").decode()
        if mark[1] is not None or bus in seen:
            poll, seen = poll + 1, set()
        if mark[1] is not None:
            time = mark[1].decode()
        else:
            seen.add(bus)
            end = text.find(b"</gpu>", mark.start(), limit)
            yield poll, time, bus, slice(mark.start(), end + len(b"</gpu>") if end > 0 else limit)


def _parsed(element: bytes) -> "Element | None":
    from defusedxml import ElementTree

    before, _, rest = element.decode().partition("<supported_clocks>")  # most of the report
    text = re.sub(_STRAY_AMPERSAND, "&amp;", before + rest.partition("</supported_clocks>")[2])
    try:
        return ElementTree.fromstring(re.sub("[\x01-\x08\x0b-\x1f]", "\ufffd", text), forbid_dtd=True)
    except (ElementTree.ParseError, ValueError):
        return None


def _values(element: "Element", path: str, entry: int, entries: Iterator[int]) -> Iterator[tuple[int, str, str | None]]:
    """The entry, path and text of each leaf under `element`. `entries` numbers the instances and processes."""
    for child in element:
        own_entry = next(entries) if child.tag in _ENTRIES else entry
        if not len(child):
            yield own_entry, path + child.tag, (child.text or "").strip() or None
        elif child.tag not in _UNREAD:
            yield from _values(child, f"{path}{child.tag}/", own_entry, entries)
