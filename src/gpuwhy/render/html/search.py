"""The report of an architecture search."""

from gpuwhy.optimize.search.result import Search
from gpuwhy.render.html.page import Page
from gpuwhy.render.wording import search as parts


def render(search: Search) -> Page:
    context = {
        "search": search,
        "parts": parts,
        "scatters": list(parts.scatters(search)),
        "rows": [(parts.parameters(candidate), *parts.cells(candidate)) for candidate in search.front],
    }
    return Page("search.html", "Search", f"{parts.headline(search)}.", search.study, context, simulated=True)
