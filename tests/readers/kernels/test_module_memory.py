"""The peak memory of a module, and whether the advice on what would fit holds once it is followed."""

import random

import pytest

import gpuwhy

torch = pytest.importorskip("torch", reason="needs the [torch] extra")
nn = torch.nn

WORKSPACE_MIB = 33


class Stack(nn.Module):
    def __init__(self, width=1024, depth=4, checkpointed=False):
        super().__init__()
        with torch.device("meta"):
            self.layers = nn.ModuleList(nn.TransformerEncoderLayer(width, 8, batch_first=True) for _ in range(depth))
        self.checkpointed = checkpointed

    def forward(self, x):
        from torch.utils.checkpoint import checkpoint

        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if self.checkpointed else layer(x)
        return x.mean()


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def linears(count):
    """Of 4 MiB each."""
    return nn.Sequential(*(nn.Linear(1024, 1024, bias=False, device="meta") for _ in range(count)))


def test_inference_holds_the_input_and_two_activations_at_once():
    memory = gpuwhy.kernels_of(linears(5), empty(4096, 1024)).memory
    assert (memory.weights_mib, memory.activations_mib) == (20, 3 * 16 + WORKSPACE_MIB)
    assert (memory.gradients_mib, memory.optimizer_mib, memory.cache_mib) == (0, 0, 0)


@pytest.mark.parametrize(("optimizer", "copies"), [("adamw", 3), ("fused_adamw", 2), ("sgd", 1), (None, 0)])
def test_a_small_batch_peaks_with_all_gradients_and_the_optimizer(optimizer, copies):
    memory = gpuwhy.kernels_of(linears(5), empty(1, 1024), training=True, optimizer=optimizer).memory
    assert (memory.weights_mib, memory.gradients_mib, memory.optimizer_mib) == (20, 20, 20 * copies)


def test_tied_weights_count_once_and_frozen_ones_have_no_gradient():
    module = linears(3)
    module[1].weight = module[2].weight
    module[0].requires_grad_(False)
    memory = gpuwhy.kernels_of(module, empty(1, 1024), training=True, optimizer="fused_adamw").memory
    assert (memory.weights_mib, memory.gradients_mib, memory.optimizer_mib) == (8, 4, 8)


def test_keys_and_values_are_the_cache():
    class Decoding(nn.Module):
        def forward(self, query, kv_cache):
            return nn.functional.scaled_dot_product_attention(query, *kv_cache)

    inputs = {"query": empty(4, 8, 1, 64), "kv_cache": [empty(4, 8, 1024, 64) for _ in range(2)]}
    assert gpuwhy.kernels_of(Decoding(), keyword_inputs=inputs).memory.cache_mib == 16


@pytest.mark.parametrize("seed", range(4))
def test_the_peak_at_a_smaller_batch_is_that_of_running_it(seed):
    rng = random.Random(seed)
    module, length, batch = Stack(rng.choice([256, 1024]), 2), rng.choice([8, 512]), rng.randint(2, 40)
    options = {"training": seed > 0, "autocast": rng.choice([None, "bf16"]), "optimizer": rng.choice(["adamw", "sgd"])}
    width = module.layers[0].linear1.in_features
    whole, part = (gpuwhy.kernels_of(module, empty(size, length, width), **options).memory for size in (64, batch))
    assert whole.variants[0].peak_mib(batch) == pytest.approx(part.peak_mib, rel=0.02)


def predicted(batch, *, checkpointed=False, dtype=torch.float32, autocast=None, length=1024):
    module, example = Stack(checkpointed=checkpointed).to(dtype), empty(batch, length, 1024, dtype=dtype)
    return gpuwhy.predict(gpuwhy.kernels_of(module, example, training=True, autocast=autocast), device="T4")


def test_what_would_fit_does():
    as_given = predicted(96)
    changes = [{}, {"checkpointed": True}, {"autocast": "bf16"}, {"dtype": torch.bfloat16}]
    assert as_given.fits is False
    assert [way.kind for way in as_given.would_fit] == ["smaller_batch", "checkpointing", *["lower_precision"] * 2]
    for way, change in zip(as_given.would_fit, changes, strict=True):
        followed = predicted(way.batch, **change)
        assert followed.fits
        assert followed.peak_memory_mib == pytest.approx(way.peak_memory_mib, rel=0.05)


def test_two_changes_are_offered_where_neither_is_enough():
    (way,) = predicted(1, length=300_000).would_fit
    followed = predicted(1, length=300_000, checkpointed=True, dtype=torch.bfloat16)
    assert (way.kind, followed.fits) == ("combined", True)
    assert followed.peak_memory_mib == pytest.approx(way.peak_memory_mib, rel=0.05)


def test_weights_that_no_batch_fits_beside_are_told_to_be_narrower():
    module = nn.Linear(2**16, 2**17, device="meta", dtype=torch.bfloat16)
    found = gpuwhy.predict(gpuwhy.kernels_of(module, empty(8, 2**16, dtype=torch.bfloat16)), device="T4")
    assert [(way.change, way.batch) for way in found.would_fit] == [("8-bit weights", 8)]
