"""The cost of matmuls: how one is cut into tiles and waves, and what its operands' layout adds."""

import numpy as np

from gpuwhy.simulator.cost.demand import Flags, Floats
from gpuwhy.simulator.cost.shapes import Shapes, given_or
from gpuwhy.simulator.cost.work import Work, cycles_ms, overlapped, past_l2, rounded_up, share_fitting_l2
from gpuwhy.simulator.profiles.profile import Pipe, Profile

Sizes = tuple[Floats, Floats, Floats, Floats]  # batch, m, n and k

_TILES = np.array(
    [(128, 128), (128, 64), (64, 128), (64, 64), (128, 32), (32, 128), (64, 32), (32, 64), (16, 64)], float
)
_FULL_TILE_TRAFFIC = 2 / 128
_SPLITS = np.array([1.0, 2.0, 4.0, 16.0, 128.0])  # libraries split k when there are too few tiles to fill the SMs
_SHORTEST_SPLIT_K = 256
_THINNEST_TILE = 16
_DIRECT_EFFICIENCY = 0.08  # of the FP32 lanes, on which thinner products are made without tiles
_DIRECT_ENERGY = 3.0  # they spend more on addressing than on arithmetic
_ALIGNED_BYTES = 16  # the fast kernels load this many at once, so each row of an operand must start on a multiple


def matmul_work(shapes: Shapes, pipe: Pipe, profile: Profile) -> Work:
    sizes = batch, m, n, k = shapes.batch, shapes.m, shapes.n, shapes.k
    slowdown = np.where(shapes.has("layout", "nn", "tt"), pipe.nn_time, 1.0)
    slowdown = np.where(shapes.has("layout", "tn"), pipe.tn_time, slowdown)
    tiled = tiled_product(sizes, pipe, profile)
    compute_ms = tiled.compute_ms * slowdown
    if pipe.on_tensor_cores:
        compute_ms = overlapped(compute_ms, _unaligned_ms(shapes, profile))
    work = or_direct(tiled._replace(compute_ms=compute_ms), shapes, profile)

    weight_bytes, input_bytes = k * n * shapes.element_bytes, m * k * shapes.element_bytes
    rereads = np.maximum(m / pipe.reuse_rows - 1, 0) * (1 - share_fitting_l2(profile, weight_bytes))
    again = batch * (weight_bytes * rereads + input_bytes * (pipe.input_traffic - 1))
    # Weights were last used a whole step ago. All else may have just been made.
    cold_bytes = np.where(batch == 1, np.minimum(weight_bytes, shapes.operand_bytes), 0.0)
    warm_share = past_l2(profile, shapes.operand_bytes) / np.maximum(shapes.operand_bytes, 1.0)
    once = cold_bytes + (shapes.operand_bytes - cold_bytes) * warm_share
    return work._replace(dram_bytes=once / pipe.dram_share + again)


def tiled_product(sizes: Sizes, pipe: Pipe, profile: Profile, may_split: Flags | bool = True) -> Work:
    """With the tile and the split of k that are quickest. It leaves DRAM traffic to the caller."""
    batch, m, n, k = (size[:, None, None] for size in sizes)
    tile_m, tile_n = (np.array(pipe.tiles, float) if pipe.tiles else _TILES).T[:, :, None]
    tiles = batch * np.ceil(m / tile_m) * np.ceil(n / tile_n)
    filled = batch * m * n / (tiles * tile_m * tile_n)
    has_too_few = (tiles < profile.sms) & np.reshape(may_split, (-1, 1, 1))
    splits = np.where(has_too_few & (k / _SPLITS >= _SHORTEST_SPLIT_K), _SPLITS, 1.0)
    tile_flops = 2 * tile_m * tile_n * (k / splits + pipe.ramp_k)
    small = np.maximum((1 / tile_m + 1 / tile_n) / _FULL_TILE_TRAFFIC - 1, 0)  # more operands loaded for each flop
    wave_ms = profile.sms * tile_flops * (1 + pipe.tile_cost * small) / (pipe.peak_tflops * 1e9 * pipe.efficiency)
    waves = tiles * splits / profile.sms
    # A library with many sizes of tile finds one that nearly fills the last wave.
    compute_ms = np.maximum(waves + pipe.last_wave * (np.ceil(waves) - waves), 1) * wave_ms
    start_ms = (pipe.start_us + (splits > 1) * profile.library["split_us"]) / 1e3
    pj_per_flop = pipe.pj_per_flop * (1 + pipe.tile_energy * small) * (filled + (1 - filled) * pipe.padding_energy)
    energy_mj = tiles * splits * tile_flops * pj_per_flop * 1e-9
    options = [values.reshape(len(batch), -1) for values in (compute_ms, energy_mj, start_ms)]
    chosen = np.arange(len(batch)), (options[0] + options[2]).argmin(axis=1)
    return Work(options[0][chosen], options[1][chosen], 0.0, options[2][chosen])


def or_direct(tiled: Work, shapes: Shapes, profile: Profile) -> Work:
    """A product that is thinner than any tile is made without, if that is quicker."""
    fp32, flops = profile.pipes["fp32"], 2 * shapes.batch * shapes.m * shapes.n * shapes.k
    direct_ms = flops / (fp32.peak_tflops * 1e9 * _DIRECT_EFFICIENCY)
    thin = (np.minimum(shapes.m, shapes.n) < _THINNEST_TILE) & ~shapes.has("dtype", "fp64")
    direct = thin & (direct_ms < tiled.compute_ms)
    work = tiled._replace(
        compute_ms=np.where(direct, direct_ms, tiled.compute_ms),
        core_mj=np.where(direct, flops * fp32.pj_per_flop * 1e-9 * _DIRECT_ENERGY, tiled.core_mj),
    )
    done = given_or(shapes.flops, flops) * (1 - given_or(shapes.skipped_share, 0.0)) / flops
    return work._replace(compute_ms=work.compute_ms * done, core_mj=work.core_mj * done)


def _unaligned_ms(shapes: Shapes, profile: Profile) -> Floats:
    """The time of loading operands a few elements at once, where one's rows are not aligned. Else 0."""
    left = np.where(shapes.has("layout", "tn", "tt"), shapes.m, shapes.k)
    right = np.where(shapes.has("layout", "nn", "tn"), shapes.n, shapes.k)
    aligned = _ALIGNED_BYTES / shapes.element_bytes
    at_once = np.gcd.reduce([size.astype(np.int64) for size in (left, right, shapes.n, aligned)])
    flops_a_cycle = profile.library["unaligned.flops"] * np.where(shapes.has("dtype", "tf32"), 1, at_once)
    flops_a_cycle /= np.where(shapes.has("layout", "nn"), profile.library["unaligned.nn_time"], 1.0)
    # Loads of under four bytes cannot bypass the registers.
    flops_a_cycle /= np.where(at_once * shapes.element_bytes < 4, profile.library["unaligned.narrow_time"], 1.0)
    outputs = np.maximum(shapes.batch * rounded_up(shapes.m, 32) * rounded_up(shapes.n, 64), profile.sms * 32 * 64)
    flops = 2 * outputs * (shapes.k + profile.library["unaligned.ramp_k"])
    return np.where(at_once < aligned, cycles_ms(profile, flops / flops_a_cycle), 0.0)
