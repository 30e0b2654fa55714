"""A GPT-2 of 124 million parameters, written the slow way, with switches for what no kind of fix stands for."""

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

import gpuwhy

WIDTH, HEADS, LAYERS, VOCABULARY, BATCH, LENGTH = 768, 12, 12, 50257, 8, 1024


class PlainNorm(nn.LayerNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        spread = torch.sqrt(x.var(-1, keepdim=True, unbiased=False) + self.eps)
        return self.weight * ((x - x.mean(-1, keepdim=True)) / spread) + self.bias


class PlainGelu(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 0.5 * x * (1 + torch.tanh(0.7979 * (x + 0.044715 * x**3)))


class Block(nn.Module):
    def __init__(self, native: bool, flash: bool) -> None:
        super().__init__()
        self.flash = flash
        self.norms = nn.ModuleList((nn.LayerNorm if native else PlainNorm)(WIDTH) for _ in range(2))
        self.into, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        gelu = nn.GELU("tanh") if native else PlainGelu()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), gelu, nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.into(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        if self.flash:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=0.1)
        else:
            future = torch.ones(LENGTH, LENGTH, device=x.device).triu(1).bool()
            scores = (q @ k.mT).masked_fill_(future, -torch.inf) / 8
            mixed = F.dropout(scores.softmax(-1), 0.1) @ v
        x = x + F.dropout(self.out(mixed.transpose(1, 2).flatten(2)), 0.1)
        return x + F.dropout(self.mlp(self.norms[1](x)), 0.1)


class Gpt(nn.Module):
    def __init__(self, native: bool, flash: bool) -> None:
        super().__init__()
        blocks = (Block(native, flash) for _ in range(LAYERS))
        last = (nn.LayerNorm if native else PlainNorm)(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.layers = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, *last)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(self.layers(tokens).flatten(0, 1), tokens.flatten())


def kernels(*, half: bool = False, native: bool = False, flash: bool = False) -> gpuwhy.Kernels:
    with torch.device("meta"):
        model = Gpt(native, flash).to(torch.bfloat16 if half else torch.float32)
        tokens = torch.zeros(BATCH, LENGTH, dtype=torch.long)
    return gpuwhy.kernels_of(model, tokens, training=True, optimizer="fused_adamw" if half else "adamw")
