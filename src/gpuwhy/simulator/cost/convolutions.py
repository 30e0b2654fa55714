"""The cost of convolutions: as implicit matmuls, or directly where each group has few channels."""

import numpy as np

from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.cost.matmuls import or_direct, tiled_product
from gpuwhy.simulator.cost.shapes import Shapes, given_or
from gpuwhy.simulator.cost.work import Work, cycles_ms, issuing_mj, past_l2, rounded_up, tensor_rate
from gpuwhy.simulator.profiles.profile import Pipe, Profile

_CHANNELS_AT_ONCE = 8  # tensor cores take no fewer, so others are padded
_MOST_SKIPPED = 0.75  # of an image, by a window that is smaller than its stride
_STRIDED_FROM = 2.0  # times the input that a stride of one would have


def convolution_work(shapes: Shapes, pipe: Pipe, profile: Profile) -> Work:
    library, operand_bytes, groups = profile.library, shapes.operand_bytes, shapes.batch
    to_input, to_weight = shapes.has("gradient", "input"), shapes.has("gradient", "weight")
    pixels = np.where(to_weight, shapes.k, shapes.m)
    outputs = np.where(to_input, shapes.k, shapes.n)
    taps = np.select([to_input, to_weight], [shapes.n, shapes.m], shapes.k)
    window = given_or(shapes.window, np.where(outputs == 1, taps, np.where(taps % 9 == 0, 9.0, 1.0)))
    inputs = np.maximum(taps / window, 1.0)
    image_elements = operand_bytes / shapes.element_bytes / groups - outputs * (pixels + taps)
    is_matmul = (window == 1) & (groups == 1) & (image_elements < _STRIDED_FROM * pixels * inputs)
    # What the library's constants add is time spent gathering pixels, which slower tensor cores hide.
    exposed = tensor_rate(profile, pipe, shapes.element_bytes) * pipe.on_tensor_cores

    def padded(channels: Floats) -> Floats:
        least = np.where(is_matmul, 1.0, library["conv.least_channels"] * np.sqrt(exposed))
        return np.maximum(rounded_up(channels, _CHANNELS_AT_ONCE), least) if pipe.on_tensor_cores else channels

    m = np.where(to_weight, window * padded(inputs), pixels)
    n = np.where(to_input, inputs, outputs)
    n = np.maximum(n, np.where(is_matmul, 1.0, library["conv.least_outputs"] * np.sqrt(exposed)))
    k = np.select([to_input, to_weight], [window * padded(outputs), pixels], window * padded(inputs))
    tiled = tiled_product((groups, m, n, k), pipe, profile, may_split=is_matmul | to_weight)
    channels_last = shapes.has("layout", "nhwc")
    # Where the channels are first, a small image's rows are seldom aligned.
    slowdown = np.select([~is_matmul, ~channels_last], [library["conv.time"], library["conv.nchw_matmul_time"]], 1.0)
    slowdown = (1 + (slowdown - 1) * exposed) / pipe.conv_efficiency
    slowdown *= np.select([to_input, to_weight], [library["conv.input_time"], library["conv.weight_time"]], 1.0)
    spill = pipe.conv_spill * operand_bytes / (operand_bytes + pipe.conv_spill_mb * 1e6)
    energy_mj = tiled.core_mj * (1 + spill)
    tiled = or_direct(tiled._replace(compute_ms=tiled.compute_ms * slowdown, core_mj=energy_mj), shapes, profile)

    depthwise = (inputs == 1) & (groups > 1)
    depthwise_ms = _depthwise_ms(shapes, profile, groups * pixels * outputs, window)
    # Tensor cores need the channels last, so other images are reordered on the way in and out.
    reordered = ~channels_last & ~depthwise & ~is_matmul
    skipped_bytes = (
        np.clip(image_elements - pixels * taps, 0.0, np.maximum(_MOST_SKIPPED * image_elements, 0.0))
        * groups
        * shapes.element_bytes
        * ~to_input
    )
    reordering = library["conv.reorder_traffic"] if pipe.on_tensor_cores else 1.0
    return Work(
        compute_ms=np.where(depthwise, depthwise_ms, tiled.compute_ms),
        core_mj=np.where(depthwise, issuing_mj(profile, depthwise_ms), tiled.core_mj),
        dram_bytes=past_l2(profile, operand_bytes - skipped_bytes) * np.where(is_matmul, 1.0, library["conv.traffic"]),
        start_ms=np.where(depthwise, window * library["conv.depthwise_tap_us"] / 1e3, tiled.start_ms)
        + (reordered & pipe.on_tensor_cores) * library["conv.reorder_us"] / 1e3,
        extra_bytes=reordered * past_l2(profile, operand_bytes) * max(pipe.conv_traffic - 1, 0.0) * reordering,
        skipped_bytes=skipped_bytes,
    )


def _depthwise_ms(shapes: Shapes, profile: Profile, outputs: Floats, window: Floats) -> Floats:
    """These leave the tensor cores alone. Channels last is much faster, since neighbours share their loads."""
    nchw, nhwc = (
        profile.library[f"{layout}_depthwise.cycles"] + window * profile.library[f"{layout}_depthwise.tap_cycles"]
        for layout in ("nchw", "nhwc")
    )
    cycles = np.where(shapes.has("layout", "nhwc"), nhwc * np.maximum(shapes.element_bytes / 2, 1), nchw)
    return np.asarray(cycles_ms(profile, outputs * cycles))
