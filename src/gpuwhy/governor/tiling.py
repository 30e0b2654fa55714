"""How a matmul is cut into tiles and waves, and what that costs in arithmetic time and energy."""

import numpy as np

from gpuwhy.governor.demand import Floats
from gpuwhy.governor.profile import Pipe

_TILES = np.array(
    [(128, 128), (128, 64), (64, 128), (64, 64), (128, 32), (32, 128), (64, 32), (32, 64), (16, 64)], float
)
_FULL_TILE_TRAFFIC = 2 / 128
_SPLITS = np.array([1.0, 2.0, 4.0, 16.0])  # libraries split k when there are too few tiles to fill the SMs
_SHORTEST_SPLIT_K = 256


def tiled_matmul(pipe: Pipe, sms: int, sizes: tuple[Floats, Floats, Floats, Floats]) -> tuple[Floats, Floats]:
    """Milliseconds at the top clock and millijoules at the top voltage, with the tile that is quickest."""
    batch, m, n, k = (size[:, None, None] for size in sizes)
    tile_m, tile_n = _TILES[:, 0, None], _TILES[:, 1, None]
    batched = batch > 1
    if pipe.batched_tile:
        tile_m = np.where(batched, pipe.batched_tile[0], tile_m)
        tile_n = np.where(batched, pipe.batched_tile[1], tile_n)
    splits = np.where(k / _SPLITS >= _SHORTEST_SPLIT_K, _SPLITS, 1.0)
    tiles = batch * np.ceil(m / tile_m) * np.ceil(n / tile_n) * splits
    operand_cost = 1 + pipe.tile_cost * ((1 / tile_m + 1 / tile_n) / _FULL_TILE_TRAFFIC - 1)
    tile_flops = 2 * tile_m * tile_n * (k / splits + pipe.ramp_k) * operand_cost
    waves = np.ceil(tiles / sms)
    flops_per_ms = pipe.peak_tflops * 1e9 * pipe.efficiency * np.where(batched, pipe.batched_efficiency, 1.0)
    compute_ms = (waves * sms * tile_flops / flops_per_ms).reshape(len(batch), -1)
    energy_mj = (tiles * tile_flops * pipe.pj_per_flop * 1e-9 * np.where(batched, pipe.batched_energy, 1.0)).reshape(
        len(batch), -1
    )
    chosen = np.arange(len(batch)), compute_ms.argmin(axis=1)
    return compute_ms[chosen], energy_mj[chosen]
