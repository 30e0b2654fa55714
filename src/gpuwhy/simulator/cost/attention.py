"""The cost of fused attention, in which a block of threads keeps a tile of queries and walks along the keys."""

import numpy as np

from gpuwhy.simulator.cost.shapes import Shapes, given_or
from gpuwhy.simulator.cost.work import Work, cycles_ms, issuing_mj, overlapped, rounded_up
from gpuwhy.simulator.profiles.profile import Pipe, Profile

_TILE = 128  # queries, and keys
_FEWEST_QUERIES = 16
_HEAD_STEP = 32  # kernels exist for these head sizes only


def attention_work(shapes: Shapes, pipe: Pipe, profile: Profile) -> Work:
    library, heads, queries, keys, head_size = profile.library, shapes.batch, shapes.m, shapes.n, shapes.k
    forward_flops = 4 * heads * queries * keys * head_size
    passes = given_or(shapes.flops, forward_flops) / forward_flops
    backward = ~np.isnan(shapes.gradient) | (passes > 2)  # a trace's rows show it only by their flops
    decodes = queries < _FEWEST_QUERIES

    # In decoding, the query heads that share keys also share a tile. The bytes show how many they are.
    key_bytes = 2 * heads * keys * head_size * shapes.element_bytes
    sharing = np.where(decodes, np.clip(key_bytes / np.maximum(shapes.operand_bytes, 1.0), 1, heads), 1.0)
    tile_queries = np.minimum(rounded_up(queries * sharing, _FEWEST_QUERIES), _TILE)
    tiles = heads / sharing * np.ceil(queries * sharing / tile_queries)
    skipped = given_or(shapes.skipped_share, 0.0)
    all_keys = rounded_up(keys, _TILE / 2)
    seen_keys = np.minimum(all_keys * (1 - skipped) + (skipped > 0) * _TILE / 2, all_keys)  # with the diagonal's tiles
    ramp_keys = np.where(backward, library["attention.backward_ramp_keys"], library["attention.ramp_keys"])

    # One score's two products run on the pipe, beside its softmax on the other units.
    score_flops = 4 * rounded_up(head_size, _HEAD_STEP) * passes
    products_ms = score_flops / (pipe.peak_tflops * 1e9 * pipe.attention_efficiency)
    products_ms *= np.where(backward, library["attention.backward_time"], 1.0)
    softmax_cycles = np.where(backward, library["attention.backward_cycles"], library["attention.cycles"])
    softmax_ms = cycles_ms(profile, softmax_cycles + shapes.has("layout", "masked") * library["attention.mask_cycles"])
    tile_ms = tile_queries * (seen_keys + ramp_keys) * overlapped(products_ms, softmax_ms)
    # The last tiles leave SMs idle, but in decoding, which splits the keys among all of them.
    idle_tiles = np.where(decodes, 0.0, np.maximum(profile.sms - tiles, library["attention.tail"] * profile.sms))
    scores = heads * queries * seen_keys
    start_us = np.select(
        [backward, decodes],
        [library["attention.backward_us"], library["attention.decode_us"]],
        library["attention.start_us"],
    )
    return Work(
        compute_ms=(tiles + idle_tiles) * tile_ms,
        core_mj=scores * score_flops * pipe.pj_per_flop * 1e-9 + issuing_mj(profile, scores * softmax_ms),
        dram_bytes=shapes.operand_bytes * library["attention.traffic"],
        start_ms=start_us / 1e3,
        extra_bytes=backward * shapes.operand_bytes * library["attention.backward_traffic"],
    )
