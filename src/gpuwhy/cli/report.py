"""Delivers a result as the options for reports, prices and gates ask."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from gpuwhy.cli.output import show, tell, terminal_progress
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Result
from gpuwhy.output_file import HTML, File, check_output, write_output

if TYPE_CHECKING:
    from gpuwhy.analysis.gates import Gates, Outcome
    from gpuwhy.analysis.prices import Prices

_EXIT_STATUS = {"passed": 0, "failed": 1, "unjudged": 2}


@dataclass(eq=False, repr=False, kw_only=True)
class Report:
    """Make it before the work, so that a bad path or code costs nothing. `inputs` are never written over."""

    inputs: Sequence[File | None] = ()
    as_json: bool = False
    html: Path | None = None
    force: bool = False
    markdown: bool = False
    fail_under: float | None = None
    fail_on: Sequence[str] | None = None
    fail_if_slower: str | None = None
    # For a diagnosis that is made elsewhere, without prices.
    price_per_gpu_hour: float | None = None
    price_per_kwh: float | None = None

    def __post_init__(self) -> None:
        if self.as_json and self.markdown:
            raise GpuwhyError("--json and --markdown both take the place of the text. Choose one.")
        if self.html:
            check_output(self.html, HTML, self.inputs, force=self.force)
        _ = self.gates, self.prices

    @cached_property
    def prices(self) -> "Prices | None":
        if self.price_per_gpu_hour is None and self.price_per_kwh is None:
            return None
        from gpuwhy.analysis.prices import Prices

        return Prices(self.price_per_gpu_hour, self.price_per_kwh)

    @property
    def status_without_result(self) -> int:
        return _EXIT_STATUS["unjudged" if self.gates else "passed"]

    @cached_property
    def gates(self) -> "Gates | None":
        if self.fail_under is None and not self.fail_on and self.fail_if_slower is None:
            return None
        from gpuwhy.analysis.gates import Gates

        codes = [code.strip().lower().replace("-", "_") for item in self.fail_on or () for code in item.split(",")]
        return Gates(self.fail_under, codes, None if self.fail_if_slower is None else _percentage(self.fail_if_slower))

    def deliver(self, result: Result) -> None:
        """Print and write the result, and exit if a gate did not pass."""
        if status := self.status_after(result):
            raise typer.Exit(status)

    def status_after(self, result: Any, *, to_stderr: bool = False) -> int:
        """Print and write the result. The status is that of the worst gate."""
        if self.prices:
            from gpuwhy.analysis.prices import priced

            result = priced(result, self.prices)
        outcomes = self.gates.judge(result) if self.gates else []
        # The file comes first, since a closed pipe ends the command; a full disk must not cost the answer either.
        try:
            self._write_html(result, outcomes)
        finally:
            self._print(result, outcomes, to_stderr)
        # Where the JSON itself is on standard error, nothing that can be left out may follow it.
        is_quiet = to_stderr and self.as_json
        if self.html and not is_quiet:
            tell(f"Wrote {self.html}")
        for outcome in outcomes:
            if outcome.status != "passed" or not is_quiet:
                tell(f"{outcome.gate} {outcome.status_words.lower()}. {outcome.reason}")
        return max((_EXIT_STATUS[outcome.status] for outcome in outcomes), default=0)

    def _write_html(self, result: Result, outcomes: Sequence["Outcome"]) -> None:
        if self.html:
            from gpuwhy.render.html import as_html

            with terminal_progress():
                report_progress("Writing the report")
                write_output(self.html, HTML, [as_html(result, outcomes).encode(errors="replace")], force=self.force)

    def _print(self, result: Result, outcomes: Sequence["Outcome"], to_stderr: bool) -> None:
        stream = sys.stderr if to_stderr else sys.stdout
        if self.markdown:
            from gpuwhy.render.markdown import as_markdown

            print(as_markdown(result, outcomes), end="", file=stream)
        else:
            show(result, as_json=self.as_json, to_stderr=to_stderr)
        print(end="", file=stream, flush=True)  # so that the gates' lines follow it in a CI log


def _percentage(text: str) -> float:
    try:
        return float(text.removesuffix("%"))
    except ValueError:
        raise GpuwhyError(f"--fail-if-slower takes a percentage, such as 5, not {text!r}.") from None
