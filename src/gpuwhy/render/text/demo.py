"""The opening of a real job's diagnosis, then that of its comparison with the job after a fix."""

from gpuwhy.analysis.comparison.result import Comparison
from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.render.text.layout.page import Page
from gpuwhy.render.text.parts.fixes import write_fixes
from gpuwhy.render.text.parts.lines import write_lines
from gpuwhy.render.wording.comparison import applied_fixes


def render(diagnosis: Diagnosis, comparison: Comparison, width: int) -> Page:
    page = Page(width)
    page.paragraph("A real recording and trace of GPT-2 training on an H100.", style="dim")
    write_lines(page, diagnosis)
    write_fixes(page, diagnosis)
    page.line()
    page.paragraph("The logging was then taken out, and the job timed again.", style="dim")
    page.paragraph(applied_fixes(comparison) or comparison.verdict, lead="Applied ", lead_style="bold green")
    page.line()
    page.line("The whole report:  ", ("gpuwhy demo gpt2", "cyan"))
    page.line("Your own job:      ", ("gpuwhy run --trace -- python train.py", "cyan"))
    return page
