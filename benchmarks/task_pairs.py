"""Pairs of independent tasks that could share a GPU, as kernels of PyTorch modules with real models' shapes."""

import torch
from torch import nn
from torch.nn import functional

import gpuwhy


class DecoderLayer(nn.Module):
    """With the sizes of Llama 3.2 1B. Given a cache it decodes; without one it fills a prompt."""

    LAYERS, WIDTH, HEADS, KEY_HEADS, HEAD_SIZE, HIDDEN = 16, 2048, 32, 8, 64, 8192

    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.RMSNorm(self.WIDTH), nn.RMSNorm(self.WIDTH)
        self.qkv = nn.Linear(self.WIDTH, (self.HEADS + 2 * self.KEY_HEADS) * self.HEAD_SIZE, bias=False)
        self.out = nn.Linear(self.WIDTH, self.WIDTH, bias=False)
        self.up = nn.Linear(self.WIDTH, 2 * self.HIDDEN, bias=False)
        self.down = nn.Linear(self.HIDDEN, self.WIDTH, bias=False)

    def forward(self, x, cache=None):
        heads = self.qkv(self.norm1(x)).unflatten(-1, (-1, self.HEAD_SIZE)).transpose(1, 2)
        q, k, v = heads.split([self.HEADS, self.KEY_HEADS, self.KEY_HEADS], dim=1)
        k, v = (k, v) if cache is None else cache
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=cache is None, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        gate, up = self.up(self.norm2(x)).chunk(2, dim=-1)
        return x + self.down(functional.silu(gate) * up)


class Preprocess(nn.Module):
    """Camera frames to normalised network inputs."""

    def forward(self, frames):
        return (functional.avg_pool2d(frames.float(), 4) / 255 - 0.45) / 0.22


def half(*shape):
    return torch.empty(shape, dtype=torch.float16)


def vgg16():
    layers, channels = [], 3
    for width, convolutions in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(convolutions):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2))
    head = nn.Flatten(), nn.Linear(512 * 49, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 1000)
    return nn.Sequential(*layers, *head)


def pairs():
    """Each task is a list of steps, as the runner could issue them: layers, batches or chunks."""
    with torch.device("meta"):
        layer, layers = DecoderLayer().half(), DecoderLayer.LAYERS
        cache = [half(8, DecoderLayer.KEY_HEADS, 1024, DecoderLayer.HEAD_SIZE) for _ in "kv"]
        prefill = gpuwhy.kernels_of(layer, half(1, 2048, DecoderLayer.WIDTH))
        decode = gpuwhy.kernels_of(layer, half(8, 1, DecoderLayer.WIDTH), cache)
        bert_layer = nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
        encode = gpuwhy.kernels_of(bert_layer, torch.empty(16, 256, 768))
        search = gpuwhy.kernels_of(nn.Linear(768, 1_000_000, bias=False).half(), half(4, 768))
        classify = gpuwhy.kernels_of(vgg16().half(), half(16, 3, 224, 224))
        preprocess = gpuwhy.kernels_of(Preprocess(), torch.empty(16, 3, 1080, 1920, dtype=torch.uint8))
        train = gpuwhy.kernels_of(bert_layer, torch.empty(16, 256, 768), training=True, autocast="fp16")
    return {
        "LLM prefill + decode": {"prefill": [prefill] * layers * 8, "decode": [decode] * layers * 96},
        "BERT encode + vector search": {"encode": [encode] * 12 * 6, "search": [search] * 200},
        "VGG-16 + frame preprocessing": {"classify": [classify] * 40, "preprocess": [preprocess] * 40},
        "BERT fine-tuning + LLM decode": {"train": [train] * 12 * 8, "decode": [decode] * layers * 96},
        "LLM prefill + LLM prefill": {"one": [prefill] * layers * 4, "other": [prefill] * layers * 4},
    }
