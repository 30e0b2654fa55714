"""How a matmul is cut into tiles and waves, and what that costs in arithmetic time and energy."""

import numpy as np

from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.profiles.profile import Pipe

_TILES = np.array(
    [(128, 128), (128, 64), (64, 128), (64, 64), (128, 32), (32, 128), (64, 32), (32, 64), (16, 64)], float
)
_FULL_TILE_TRAFFIC = 2 / 128
_SPLITS = np.array([1.0, 2.0, 4.0, 16.0])  # libraries split k when there are too few tiles to fill the SMs
_SHORTEST_SPLIT_K = 256


def smallness(tile_m: Floats, tile_n: Floats) -> Floats:
    """How many more operands a tile loads for each flop than one of 128 x 128."""
    return np.maximum((1 / tile_m + 1 / tile_n) / _FULL_TILE_TRAFFIC - 1, 0)


def tiled_matmul(pipe: Pipe, sms: int, sizes: tuple[Floats, Floats, Floats, Floats]) -> tuple[Floats, Floats]:
    """Milliseconds at the top clock and millijoules at the top voltage, with the tile that is quickest."""
    batch, m, n, k = (size[:, None, None] for size in sizes)
    tile_m, tile_n = (np.array(pipe.tiles, float) if pipe.tiles else _TILES).T[:, :, None]
    tiles = batch * np.ceil(m / tile_m) * np.ceil(n / tile_n)
    filled = batch * m * n / (tiles * tile_m * tile_n)
    splits = np.where((tiles < sms) & (k / _SPLITS >= _SHORTEST_SPLIT_K), _SPLITS, 1.0)
    tile_flops = 2 * tile_m * tile_n * (k / splits + pipe.ramp_k)
    small = smallness(tile_m, tile_n)
    wave_ms = sms * tile_flops * (1 + pipe.tile_cost * small) / (pipe.peak_tflops * 1e9 * pipe.efficiency)
    compute_ms = (np.ceil(tiles * splits / sms) * wave_ms).reshape(len(batch), -1)
    pj_per_flop = pipe.pj_per_flop * (1 + pipe.tile_energy * small) * (filled + (1 - filled) * pipe.padding_energy)
    energy_mj = (tiles * splits * tile_flops * pj_per_flop * 1e-9).reshape(len(batch), -1)
    chosen = np.arange(len(batch)), compute_ms.argmin(axis=1)
    return compute_ms[chosen], energy_mj[chosen]
