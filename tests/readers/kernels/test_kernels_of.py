import threading

import polars as pl
import pytest

import gpuwhy

torch = pytest.importorskip("torch", reason="needs the [torch] extra")
nn = torch.nn


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs, **keyword_inputs):
        return self.function(*inputs, **keyword_inputs)


def cnn(groups=1):
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, stride=2, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 16, 5, groups=groups, dilation=2, padding=4), nn.SiLU(), nn.ConvTranspose2d(16, 8, 2, 2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 10)),
    )


def transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True, activation="gelu")
    return nn.Sequential(nn.Embedding(100, 64), nn.TransformerEncoder(layer, 2), nn.Linear(64, 100))


def counted_flops(module, example, training):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:  # it skips the CPU's fused kernel
        output = module.train()(example)
        if training:
            output.sum().backward()
    return counter.get_total_flops()


@pytest.mark.parametrize(
    ("build", "training"),
    [
        (cnn, False),
        (cnn, True),
        (lambda: cnn(16), False),
        (lambda: cnn(4), False),
        (transformer, False),
        (transformer, True),
    ],
)
def test_flops_agree_with_pytorchs_counter(build, training):
    example = torch.zeros(2, 16, dtype=torch.long) if build is transformer else torch.zeros(2, 3, 32, 32)
    kernels = gpuwhy.kernels_of(build(), example, training=training)
    assert kernels.table["flops"].sum() == pytest.approx(counted_flops(build(), example, training), rel=0.01)
    assert not kernels.notes


def test_a_depthwise_convolutions_gradients_cost_what_it_does():
    example = torch.zeros(2, 8, 10, 10, requires_grad=True)
    table = gpuwhy.kernels_of(nn.Conv2d(8, 8, 3, groups=8), example, training=True).table.filter(op="conv")
    assert table["batch", "m", "n", "k"].row(0) == (8, 128, 1, 9)
    assert table["flops"].to_list() == [2 * 8 * 128 * 9] * 3


def test_attention_is_one_kernel_that_never_writes_its_scores():
    query = torch.zeros(2, 8, 1024, 64)
    table = gpuwhy.kernels_of(Calls(nn.functional.scaled_dot_product_attention), query, query, query).table
    assert table["op", "batch", "m", "n", "k", "bytes"].rows() == [
        ("attention", 16, 1024, 1024, 64, 16 * query.numel())
    ]


@pytest.mark.parametrize("training", [False, True])
def test_causal_attention_keeps_its_flops_and_takes_about_half_the_time(training):
    class Attention(nn.Module):
        def forward(self, heads, causal):
            return nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=causal)

    heads = torch.empty(8, 16, 4096, 64, device="meta", dtype=torch.float16)
    runs = []
    for causal in (False, True):
        work = gpuwhy.kernels_of(Attention(), heads.requires_grad_(training), causal, training=training, optimizer=None)
        runs.append((work.table["flops"].sum(), gpuwhy.predict(work, device="A100").latency_ms))
    (full_flops, full_ms), (causal_flops, causal_ms) = runs
    assert causal_flops == full_flops
    assert 0.5 < causal_ms / full_ms < 0.6


def test_views_cost_nothing_and_broadcasts_are_read_once():
    module = Calls(lambda x: x.view(4, 25).t().unsqueeze(0)[:, :5] + x[:1].expand(5, 4))
    assert gpuwhy.kernels_of(module, torch.zeros(100)).table["name", "bytes"].rows() == [("add", 80 + 4 + 80)]


def test_dependencies_follow_the_data():
    def branches(x):
        left, right = x.sin(), x.cos()
        kept = left.t().exp()
        left.mul_(2)
        return kept + right

    table = gpuwhy.kernels_of(Calls(branches), torch.zeros(4, 4)).table
    assert dict(table["name", "after"].rows()) == {
        "sin": [],
        "cos": [],
        "exp": ["sin"],
        "mul": ["sin", "exp"],
        "add": ["cos", "exp"],
    }


def test_names_are_unique_and_come_before_their_use():
    seen = set()
    table = gpuwhy.kernels_of(transformer(), torch.zeros(2, 16, dtype=torch.long), training=True).table
    for name, after in table["name", "after"].rows():
        assert name not in seen
        assert set(after) <= seen
        seen.add(name)
    assert "optimizer.update" in seen
    assert (table["after"].list.len() > 0).mean() > 0.9


def test_autocast_follows_cudas_rules():
    module, example = (
        nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8), nn.Softmax(-1)),
        torch.zeros(4, 8),
    )
    table = gpuwhy.kernels_of(module, example, autocast="fp16").table.filter(pl.col("op") != "copy")
    assert table["dtype"].to_list() == ["fp16", "fp32", "fp16", "fp32"]
    with torch.autocast("cpu", torch.bfloat16):
        assert set(gpuwhy.kernels_of(module, example).table.filter(op="matmul")["dtype"]) == {"bf16"}


def test_an_unknown_operator_is_costed_by_its_bytes_and_listed():
    kernels = gpuwhy.kernels_of(Calls(lambda x: torch.linalg.matrix_exp(x)), torch.zeros(8, 8))
    assert kernels.table["op", "bytes"].rows() == [("other", 512)]
    assert "aten::linalg_matrix_exp" in kernels.notes[0].message


def test_the_module_is_left_as_it_was():
    class Caching(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.cache, self.lock = cnn(), {}, threading.Lock()

        def forward(self, x):
            self.cache["last"] = self.last = self.layers(x)
            return self.last

    module, example = Caching().eval(), torch.ones(2, 3, 32, 32)
    before, random_state = {name: value.clone() for name, value in module.state_dict().items()}, torch.get_rng_state()
    gpuwhy.kernels_of(module, example, training=True)
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    assert (module.cache, module.training, hasattr(module, "last")) == ({}, False, False)
    assert all(parameter.grad is None for parameter in module.parameters())
    assert not any(layer._forward_hooks for layer in module.modules())
    assert torch.equal(random_state, torch.get_rng_state())


def test_a_model_too_large_for_memory():
    with torch.device("meta"), torch.inference_mode():
        table = gpuwhy.kernels_of(nn.Linear(2**20, 2**20), torch.zeros(1, 2**20)).table
    assert table["flops"].sum() == 2 * 2**40


def test_code_written_for_cuda_runs_without_it():
    module = Calls(lambda x, *, scale: x.cuda().to("cuda:1") * scale + torch.ones(4, device="cuda"))
    assert len(gpuwhy.kernels_of(module, torch.zeros(4), keyword_inputs={"scale": 2}).table) == 3


def test_recurrent_layers_keep_their_matmuls():
    assert gpuwhy.kernels_of(nn.LSTM(8, 16), torch.zeros(5, 2, 8)).table["flops"].sum() == 2 * 10 * 64 * (8 + 16)


def test_a_test_on_values_is_assumed_and_noted():
    kernels = gpuwhy.kernels_of(Calls(lambda x: x.zero_() if x.isnan().any() else x.sin()), torch.zeros(4))
    assert (kernels.table["name"][-1], kernels.notes[0].code) == ("sin", "assumed_values")


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (nn.Sequential(nn.Linear(3, 3)), {}, r"Sequential\.0 failed on the example inputs"),
        (Calls(lambda x: x[x > 0]), {}, "depends on the values"),
        (Calls(lambda x: x[: x.argmax().item()]), {}, "depends on the values"),
        (nn.Flatten(), {}, "launches no kernel"),
        (nn.LazyLinear(3), {}, "lazy"),
        (nn.ReLU(), {"training": True}, "needs a gradient"),
        (nn.ReLU(), {"autocast": "int8"}, "fp16"),
        (print, {}, r"torch\.nn\.Module"),
    ],
)
def test_refusals(module, options, message):
    with pytest.raises(gpuwhy.GpuwhyError, match=message):
        gpuwhy.kernels_of(module, torch.zeros(4, 4), **options)
