"""Sums up a simulated request to a language model by its tokens."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpuwhy.model.request import RequestKernels
from gpuwhy.model.result import Note
from gpuwhy.simulator.predict import tidy
from gpuwhy.simulator.prediction import ErrorRange, Prediction

_WAIT_NOTED_FROM_SHARE = 0.25


def with_request(prediction: Prediction, laid_out: RequestKernels) -> Prediction:
    request, loops = laid_out.request, prediction.loops
    row_ms = prediction.kernels["time_ms"].to_numpy() / loops
    request_ms, tokens = prediction.latency_ms / loops, request.batch * request.generate
    later_steps = laid_out.waves * (request.generate - 1)
    wait_ms = float(prediction.kernels.filter(origin="idle")["time_ms"].sum())
    return replace(
        prediction,
        error_range=_for_any_engine(prediction, wait_ms),
        notes=(*prediction.notes, *_wait_notes(wait_ms / prediction.latency_ms)),
        request=request,
        language_model=laid_out.model,
        first_token_ms=tidy(row_ms[: laid_out.first_token_rows].sum()),
        token_ms=tidy(row_ms[laid_out.later_token_rows].sum() / later_steps) if later_steps else None,
        request_ms=tidy(request_ms),
        tokens_per_s=tidy(1e3 * tokens / request_ms),
        energy_per_token_j=tidy(prediction.energy_j / loops / tokens),
        largest_batch=laid_out.largest_batch,
        waves=laid_out.waves,
    )


def _for_any_engine(prediction: Prediction, wait_ms: float) -> ErrorRange | None:
    """One engine does not wait between passes, and another waits twice as long. That is apart from kernels' errors."""
    if (bounds := prediction.error_range) is None:
        return None
    latency_ms = prediction.latency_ms
    low_ms = latency_ms - math.hypot(latency_ms - bounds.low_ms, wait_ms)
    high_ms = latency_ms + math.hypot(bounds.high_ms - latency_ms, wait_ms)
    return replace(bounds, low_ms=float(f"{low_ms:.4g}"), high_ms=float(f"{high_ms:.4g}"))


def _wait_notes(share: float) -> Iterator[Note]:
    if share >= _WAIT_NOTED_FROM_SHARE:
        yield Note(
            "engine_wait",
            f"The GPU waits for the engine's scheduler for {share:.0%} of the time. Your engine may not wait at all, "
            "or twice as long.",
        )
