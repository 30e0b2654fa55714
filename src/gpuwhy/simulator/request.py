"""Sums up a simulated request to a language model by its tokens."""

from dataclasses import replace

from gpuwhy.model.request import RequestKernels
from gpuwhy.simulator.predict import tidy
from gpuwhy.simulator.prediction import Prediction


def with_request(prediction: Prediction, laid_out: RequestKernels) -> Prediction:
    request, loops = laid_out.request, prediction.loops
    row_ms = prediction.kernels["time_ms"].to_numpy() / loops
    request_ms, tokens = prediction.latency_ms / loops, request.batch * request.generate
    later_steps = laid_out.waves * (request.generate - 1)
    return replace(
        prediction,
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
