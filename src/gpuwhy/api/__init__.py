"""Joins the layers into the public functions. One module a job; nothing heavy is imported here."""

from gpuwhy.model.result import Result


def _as_text(result: Result) -> str:
    from gpuwhy.render.text import as_text

    return as_text(result)


def _for_notebook(result: Result) -> str:
    from gpuwhy.render.html import for_notebook

    return for_notebook(result)


Result.presenters["text"] = _as_text
Result.presenters["html"] = _for_notebook
