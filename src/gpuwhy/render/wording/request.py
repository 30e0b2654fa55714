"""A request to a language model in words, the same in every report."""

from collections.abc import Iterator

from gpuwhy.model.words import counted, duration_ms, energy, figure
from gpuwhy.simulator.prediction import Prediction

_ENGINES = {"serving": "a serving engine", "eager": "plain transformers"}


def request_in_words(prediction: Prediction) -> str | None:
    if not ((request := prediction.request) and (model := prediction.language_model)):
        return None
    active = f" ({_count(model.active_parameters)} for a token)" if model.active_parameters < model.parameters else ""
    return (
        f"{counted(request.batch, 'sequence')} of {counted(request.prompt, 'token')} in and {request.generate:,} out, "
        f"to {model.model_type} with {_count(model.parameters)} parameters{active}, in {str(request.dtype).upper()} "
        f"under {_ENGINES[request.engine]}"
    )


def token_figures(prediction: Prediction) -> Iterator[tuple[str, str, str]]:
    """A label, a value and what it is of."""
    p = prediction
    if p.first_token_ms is not None:
        yield "First token", duration_ms(p.first_token_ms), f"for the {'whole batch' if p.waves == 1 else 'first wave'}"
    if p.token_ms is not None:
        yield "Later tokens", duration_ms(p.token_ms), "each, on average"
    if p.tokens_per_s is not None and p.energy_per_token_j is not None:
        yield "Throughput", f"{figure(p.tokens_per_s)} tokens/s", f"at {energy(p.energy_per_token_j)} a token"
    if p.largest_batch is not None:
        yield "Largest batch", f"{p.largest_batch:,}", "at once, with no memory to spare" * bool(p.largest_batch)


def _count(parameters: int) -> str:
    return f"{figure(parameters / 1e9)} billion" if parameters >= 1e9 else f"{figure(parameters / 1e6)} million"
