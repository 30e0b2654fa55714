"""An example search space: small convolutional networks that tell six shapes apart in noisy images.

    gpuwhy search example --device T4

The images are made here. Each candidate is trained on the CPU for a few seconds, and its quality is its accuracy on
images that it has not seen. Its cost is that of classifying a large batch on the GPU.
"""

import math
from functools import cache

import optuna
import torch
from torch import Tensor, nn

SIDE, CLASSES, NOISE = 16, 6, 0.3
TRAINING_STEPS, TRAINING_BATCH, VALIDATION_IMAGES = 250, 48, 2000
SERVING_BATCH = 16_384


def build(trial: optuna.Trial) -> tuple[nn.Module, Tensor]:
    width = trial.suggest_int("width", 8, 40, step=8)
    depth = trial.suggest_int("depth", 1, 4)
    kind = trial.suggest_categorical("block", ["dense", "separable", "inverted"])
    size = trial.suggest_categorical("kernel", [3, 5])
    layers = convolution(1, width, 4, stride=2)
    for _ in range(depth):
        layers += block(kind, width, size)
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES))
    return model, torch.empty(SERVING_BATCH, 1, SIDE, SIDE, device="meta")  # only its shape is used


def quality(model: nn.Module) -> float:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # layers this small gain nothing from more, and the result does not depend on the cores
    try:
        train(model)
        images, labels = shapes(VALIDATION_IMAGES, seed=2)
        with torch.no_grad():
            return int((model.eval()(images).argmax(1) == labels).sum()) / VALIDATION_IMAGES
    finally:
        torch.set_num_threads(threads)


def train(model: nn.Module) -> None:
    images, labels = shapes(TRAINING_STEPS * TRAINING_BATCH, seed=1)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.02, total_steps=TRAINING_STEPS)
    for batch, answers in zip(images.chunk(TRAINING_STEPS), labels.chunk(TRAINING_STEPS), strict=True):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(batch), answers))
        optimizer.step()
        schedule.step()


def block(kind: str, width: int, size: int) -> list[nn.Module]:
    if kind == "dense":
        return convolution(width, width, size)
    if kind == "separable":
        return convolution(width, width, size, groups=width) + convolution(width, width, 1)
    wide = 2 * width
    return convolution(width, wide, 1) + convolution(wide, wide, size, groups=wide) + convolution(wide, width, 1)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=(size - 1) // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(outputs), nn.ReLU()]


@cache
def shapes(count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Discs, rings, squares, frames, crosses and triangles, each moved, turned and scaled at random."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(CLASSES, (count,), generator=generator)
    turn, scale, left, up = torch.rand(4, count, 1, 1, generator=generator)
    axis, angle, radius = torch.linspace(-1, 1, SIDE), 2 * math.pi * turn, 0.45 + 0.25 * scale
    across, down = (axis - 0.5 * (left - 0.5)) / radius, (axis[:, None] - 0.5 * (up - 0.5)) / radius
    x, y = across * angle.cos() + down * angle.sin(), down * angle.cos() - across * angle.sin()
    disc, square = torch.hypot(x, y), torch.maximum(x.abs(), y.abs()) / 0.88
    cross = (square < 1.1) & (torch.minimum(x.abs(), y.abs()) < 0.3)
    triangle = (y > -0.65) & (y < 1.3 - math.sqrt(3) * x.abs())
    masks = disc < 1, (disc < 1) & (disc > 0.55), square < 1, (square < 1) & (square > 0.55), cross, triangle
    images = torch.stack(masks)[labels, torch.arange(count)].unsqueeze(1).float()
    return images + NOISE * torch.randn(images.shape, generator=generator), labels
