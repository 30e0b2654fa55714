"""An engine at work on a request: the passes that it makes, and the memory that it needs."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from types import ModuleType

from gpuwhy.model.memory import Memory, Variant
from gpuwhy.model.request import Request
from gpuwhy.readers.kernels.language_model import eager, serving
from gpuwhy.readers.kernels.language_model.decoder import Decoder
from gpuwhy.readers.kernels.language_model.rows import HALF, Pass, Precision

_SAMPLED_LENGTHS = 16  # time is close to linear in the context, so these stand for all
_MOST_SEQUENCES = 1 << 40
_MIB = 2**20

Passes = list[tuple[Pass, int]]  # each with how often it runs


@dataclass(frozen=True)
class Engine:
    decoder: Decoder
    precision: Precision
    request: Request

    @property
    def is_serving(self) -> bool:
        return self.request.engine == "serving"

    @property
    def kernels(self) -> ModuleType:
        """Both have `before_layers`, `layer`, `after_layers`, `cached_tokens` and `activation_bytes`."""
        return serving if self.is_serving else eager

    def prompt_passes(self, batch: int) -> Passes:
        prompt = self.request.prompt
        most_tokens = serving.MOST_TOKENS_IN_A_PASS if self.is_serving else batch * prompt
        if prompt <= most_tokens:
            together = min(batch, most_tokens // prompt)
            parts = [(together, batch // together), (batch % together, 1)]
            return [(self._pass(sequences, prompt, prompt), times) for sequences, times in parts if sequences]
        chunks, rest = divmod(prompt, most_tokens)
        passes = [(self._pass(1, most_tokens, round(at * most_tokens)), batch * n) for at, n in _sampled(chunks)]
        return passes + [(self._pass(1, rest, prompt), batch)] * bool(rest)

    def token_passes(self, batch: int) -> Passes:
        """For all tokens but the first, which the prompt's pass gives."""
        steps = _sampled(self.request.generate - 1)
        return [(self._pass(batch, 1, self.request.prompt + round(at)), times) for at, times in steps]

    def memory(self, batch: int) -> Memory:
        """With all of the batch in the GPU at once."""
        return max(self._moments(batch), key=lambda memory: memory.peak_mib)

    def largest_batch(self, usable_mib: float) -> int:
        return bisect_right(range(1, _MOST_SEQUENCES), usable_mib, key=lambda batch: self.memory(batch).peak_mib)

    def variant(self, kind: str, change: str) -> Variant:
        batch, lines = self.request.batch, []
        for moment in self._moments(batch):
            growing_mib = moment.cache_mib + moment.activations_mib * (not self.is_serving)
            lines.append((moment.peak_mib - growing_mib, growing_mib))
        return Variant(kind, change, batch, tuple(lines))

    def _moments(self, batch: int) -> list[Memory]:
        """Where the peak can be. A serving engine sets aside room for its largest pass throughout."""
        decoder, request, kinds = self.decoder, self.request, Counter(self.decoder.layers)
        weights = HALF * decoder.parameters - (HALF - self.precision.weight_bytes) * decoder.layer_weights

        def during(work: Pass) -> Memory:
            tokens = sum(count * self.kernels.cached_tokens(work, kind) for kind, count in kinds.items())
            return Memory(
                weights_mib=weights / _MIB,
                activations_mib=max(self.kernels.activation_bytes(work, kind) for kind in kinds) / _MIB,
                cache_mib=2 * HALF * work.sequences * tokens * decoder.kv_width / _MIB,
            )

        last = during(self._pass(batch, 1, request.context))
        if not self.is_serving:
            return [during(self._pass(batch, request.prompt, request.prompt)), last]
        tokens = min(batch * request.prompt, serving.MOST_TOKENS_IN_A_PASS)
        largest = during(self._pass(1, tokens, tokens))
        return [replace(last, activations_mib=max(largest.activations_mib, last.activations_mib))]

    def _pass(self, sequences: int, queries: int, context: int) -> Pass:
        return Pass(self.decoder, self.precision, sequences, queries, context)


def _sampled(count: int) -> list[tuple[float, int]]:
    """The numbers from 1 to `count` in runs, as the middle of each and its length."""
    runs = min(count, _SAMPLED_LENGTHS)
    edges = [count * run // runs for run in range(runs + 1)] if runs else []
    return [((start + 1 + end) / 2, end - start) for start, end in pairwise(edges)]
