"""The report of predictions on several GPUs."""

from gpuwhy.render.html import definitions
from gpuwhy.render.html.page import Page
from gpuwhy.render.wording import gpu_choice as wording
from gpuwhy.render.wording.sources import file_names
from gpuwhy.simulator.gpu_choice import GpuChoice


def render(choice: GpuChoice) -> Page:
    context = {
        "subtitle": wording.legend(choice),
        "rows": wording.rows_of(choice),
        "columns": wording.columns(choice),
        "panels": wording.panels(choice),
        "notes": [note.message for note in wording.notes_of(choice)],
        "definitions": definitions.OF_GPU_CHOICE,
    }
    source = file_names(choice.predictions[0].source)
    return Page("gpu_choice.html", "Which GPU?", wording.headline(choice), source, context, simulated=True)
