"""The predicted gain of a fix against the measured one, and what listing fixes adds to a diagnosis."""

import json
import time
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import polars as pl
from measuring import SHARED_DATA, against

import gpuwhy
from gpuwhy.fixes.of_diagnosis import with_fixes

MEASURED, LADDER = SHARED_DATA.parent / "measured/h100", SHARED_DATA / "runs/gpt2-124m-a100-ladder.csv"
# Their traces were not opened while the fixes were written.
SET_ASIDE = ("bert_small_batch", "gpt2_tokenizing", "llm_optimizer_loop", "llm_plain_attention", "matmul_fp32")


class Pair(NamedTuple):
    name: str
    measured: float
    predicted: float
    span: tuple[float, float] | None = None
    place: int | None = None  # among the listed fixes, from 1

    @property
    def error(self) -> float:
        return max(self.predicted / self.measured, self.measured / self.predicted) - 1


def traced_pairs(*, set_aside: bool) -> Iterator[Pair]:
    for run in map(json.loads, (MEASURED / "jobs.jsonl").read_text().splitlines()):
        if "fix" in run and (run["changes"] in SET_ASIDE) == set_aside:
            trace = MEASURED / "jobs" / f"{run['changes']}.trace.json.zst"
            kind, _, value = run["fix"].partition("=")
            gain = gpuwhy.predict(trace, fixes={kind: float(value) if value else None}).gain
            kinds = [fix.kind for fix in gpuwhy.diagnose(trace).fixes]
            place = kinds.index(kind) + 1 if kind in kinds else None
            yield Pair(run["name"], run["speedup"], gain.speedup, (gain.low, gain.high), place)


def ladder_pairs() -> Iterator[Pair]:
    """Each step that is a kind of fix, from a module as the steps before left it. No trace is published."""
    from ladder_model import kernels

    rates = pl.read_csv(LADDER)["tokens_per_s"]

    def pair(step: int, before: gpuwhy.Kernels, fix: dict[str, float | None], earlier: tuple[str, ...] = ()) -> Pair:
        after = gpuwhy.predict(before, device="A100", fixes=dict.fromkeys(earlier) | fix).gain.speedup
        base = gpuwhy.predict(before, device="A100", fixes=earlier).gain.speedup if earlier else 1.0
        return Pair(f"{step} {next(iter(fix))}", rates[step] / rates[step - 1], after / base)

    yield pair(2, kernels(), {"tf32": None})
    yield pair(3, kernels(), {"fused_optimizer": None}, ("tf32",))
    yield pair(7, kernels(half=True, native=True), {"fused_attention": None})
    flash = kernels(half=True, native=True, flash=True)
    yield pair(8, flash, {"compile": None})
    yield pair(9, flash, {"pad_shapes": None}, ("compile",))
    yield pair(10, flash, {"larger_batch": 4}, ("compile", "pad_shapes"))


def show(title: str, pairs: list[Pair]) -> None:
    print(f"\n{title}")
    for name, measured, predicted, span, place in pairs:
        more = f" ({span[0]:.2f} to {span[1]:.2f}), listed at {place}" if span else ""
        print(f"  {name:42} measured {measured:6.2f}, predicted {predicted:6.2f}{more}")
    errors = [pair.error for pair in pairs]
    print(f"  Error in percent: median {against(100 * median(errors), 15)}, worst {100 * max(errors):.1f}")
    if spanned := [pair for pair in pairs if pair.span]:
        inside = sum(pair.span[0] <= pair.measured <= pair.span[1] for pair in spanned)
        early = sum(pair.place in (1, 2, 3) for pair in spanned)
        print(f"  Of {len(spanned)}, {inside} lie in their range and {early} are among the first three listed")


def show_listing_time() -> None:
    seconds = {}
    for trace in sorted((MEASURED / "jobs").glob("*.trace.json.zst")):
        diagnosis, start = gpuwhy.diagnose(trace), time.process_time()
        with_fixes(diagnosis)
        seconds[trace.name] = time.process_time() - start
    slowest = max(seconds, key=seconds.__getitem__)
    print(
        f"\nListing, in CPU time: median {median(seconds.values()):.2f} s, worst {seconds[slowest]:.2f} s ({slowest})"
    )


if __name__ == "__main__":
    if not MEASURED.is_dir():
        print("Skipped: this needs the measurements in ../shared/measured.")
        raise SystemExit
    show("H100 pairs that were set aside", list(traced_pairs(set_aside=True)))
    show("H100 pairs that were in view", list(traced_pairs(set_aside=False)))
    if LADDER.is_file():
        show("Sebastian Raschka's ladder of fixes for GPT-2 on an A100, from a module, in view", list(ladder_pairs()))
    show_listing_time()
