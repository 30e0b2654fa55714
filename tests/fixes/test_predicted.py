"""`predict --fix`, on traces, tables and modules."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.fixes.kinds import KINDS

MEASURED = Path(__file__).parents[1] / "measured"
DECODE = MEASURED / "llm_eager_decode.trace.json.zst"
HEADER = "name,op,dtype,m,n,k,bytes,latency_ms,repeat\n"


def table(tmp_path, *rows):
    (path := tmp_path / "kernels.csv").write_text(HEADER + "\n".join(rows))
    return path


def gain(kernels, *fixes, device="H100", **values):
    return gpuwhy.predict(kernels, device=device, fixes=dict.fromkeys(fixes) | values).gain


def step_ms(kernels, device="H100"):
    return gpuwhy.predict(kernels, device=device).step.latency_ms


def test_the_command_gives_the_gain_that_diagnose_lists(cli):
    found = cli.json("predict", DECODE, "--fix", "cuda_graph")
    listed = next(fix for fix in gpuwhy.diagnose(DECODE).fixes if fix.kind == "cuda_graph")
    assert [found["gain"][key] for key in ("speedup", "low", "high")] == [listed.speedup, listed.low, listed.high]
    assert found["gain"]["after_ms"] == pytest.approx(1.329, rel=0.1)  # as measured
    steps = found["latency_ms"] / found["gain"]["after_ms"]
    assert steps == pytest.approx(gpuwhy.diagnose(DECODE).gpus[0].kernels.steps.count, rel=0.02)


def test_a_graph_gains_less_on_a_slower_gpu(cli):
    found = cli.json("predict", DECODE, "--fix", "cuda_graph", "--fix", "larger_batch=2", "--device", "H100,L4")
    fast, slow = (one["gain"] for one in found["predictions"])
    assert fast["kinds"] == ["larger_batch", "cuda_graph"]
    assert 1.5 < slow["speedup"] < fast["speedup"] / 2


def test_a_fix_that_cannot_apply_says_why(tmp_path):
    prediction = gpuwhy.predict(table(tmp_path, "a,matmul,fp32,4096,4096,4096,,,1"), device="T4", fixes=["tf32"])
    assert (prediction.gain.speedup, prediction.gain.kinds) == (1, ())
    assert "this GPU has no TF32" in prediction.notes[0].message


@pytest.mark.parametrize(
    ("fix", "message"),
    [
        ("faster", "Use one of: autocast,"),
        ("tf32=2", "takes no value"),
        ("larger_batch=0", "out of range"),
        ("larger_batch=nan", "out of range"),
        ("larger_batch=x", "as in --fix larger_batch=4"),
        ("power_limit=5", "out of range"),
    ],
)
def test_a_wrong_fix_gets_one_message(cli, tmp_path, fix, message):
    path = table(tmp_path, "a,matmul,fp32,4096,4096,4096,,,1")
    assert message in cli.refusal("predict", path, "--device", "T4", "--fix", fix)


def test_a_larger_batch_gains_where_weights_are_read_and_not_where_they_are_multiplied(tmp_path):
    assert gain(table(tmp_path, "a,matmul,bf16,1,16384,8192,,,50"), larger_batch=8).speedup > 6
    assert gain(table(tmp_path, "a,matmul,bf16,16384,16384,8192,,,50"), larger_batch=8).speedup < 1.1


def test_a_power_limit_saves_the_energy_that_the_clock_model_says(tmp_path):
    path = table(tmp_path, "a,matmul,bf16,8192,8192,8192,,,2000")
    fixed = gpuwhy.predict(path, device="H100", fixes={"power_limit": 450})
    limited = gpuwhy.predict(path, device="H100", power_limit_w=450)
    assert fixed.energy_j == pytest.approx(limited.energy_j, rel=0.05)
    assert fixed.gain.speedup == pytest.approx(step_ms(path) / limited.step.latency_ms, rel=0.05)
    assert fixed.gain.speedup < 0.95


ROWS = st.one_of(
    st.builds(
        "a,matmul,{},{},{},{},,,{}".format,
        st.sampled_from(["fp32", "bf16", "fp64"]),
        *[st.integers(1, 5000)] * 3,
        st.integers(0, 3),
    ),
    st.builds("b,elementwise,fp32,,,,{},,1".format, st.integers(1, 10**9)),
    st.builds("c,{},,,,,,{},1".format, st.sampled_from(["idle", "other", "matmul"]), st.floats(0.001, 50)),
)


@settings(max_examples=20)
@given(st.lists(ROWS, min_size=1, max_size=5), st.sets(st.sampled_from(KINDS), min_size=1, max_size=4))
def test_any_fixes_on_any_table_give_a_gain_inside_its_range(tmp_path_factory, rows, kinds):
    found = gain(table(tmp_path_factory.mktemp("table"), *rows, "z,copy,,,,,1000,,1"), *kinds)
    assert 0 < found.low <= found.speedup <= found.high < float("inf")
    assert set(found.kinds) <= kinds


@pytest.mark.parametrize("rows", [[], ["a,matmul,fp32,512,512,512,,,0"]])
def test_a_table_in_which_no_kernel_runs_is_refused(tmp_path, rows):
    with pytest.raises(gpuwhy.GpuwhyError, match="no kernel runs"):
        gain(table(tmp_path, *rows, "c,idle,,,,,,5,1"), "larger_batch")


class TestModules:
    """A fix should give what the module would if it were changed by hand. Both sides are simulated."""

    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    def agrees(self, before, fix, after, more_work=1):
        found = gain(before, **fix)
        assert found.before_ms == pytest.approx(step_ms(before), rel=0.02, abs=0.15)  # one launch, of an optimizer
        assert found.speedup > 1.15
        assert found.speedup == pytest.approx(more_work * step_ms(before) / step_ms(after), rel=0.15)

    def mlp(self, torch, batch, last=2048, dtype="bfloat16", **options):
        with torch.device("meta"):
            layers = [layer for _ in range(4) for layer in (torch.nn.Linear(2048, 2048), torch.nn.GELU())]
            model = torch.nn.Sequential(*layers, torch.nn.Linear(2048, last)).to(getattr(torch, dtype))
            return gpuwhy.kernels_of(model, torch.empty(batch, 2048, dtype=getattr(torch, dtype)), **options)

    def test_autocast(self, torch):
        before = self.mlp(torch, 8192, dtype="float32", training=True)
        self.agrees(before, {"autocast": None}, self.mlp(torch, 8192, dtype="float32", training=True, autocast="bf16"))

    def test_pad_shapes(self, torch):
        self.agrees(self.mlp(torch, 8192, 30001), {"pad_shapes": None}, self.mlp(torch, 8192, 30016))

    def test_larger_batch(self, torch):
        before, after = (self.mlp(torch, batch, training=True) for batch in (64, 4096))
        self.agrees(before, {"larger_batch": 64}, after, more_work=64)

    def test_fused_optimizer(self, torch):
        before, after = (
            self.mlp(torch, 64, 60000, "float32", training=True, optimizer=name) for name in ("adamw", "fused_adamw")
        )
        self.agrees(before, {"fused_optimizer": None}, after)
        assert gain(after, "fused_optimizer").kinds == ()

    def test_channels_last(self, torch):
        def kernels(layout):
            with torch.device("meta"):
                model = torch.nn.Sequential(torch.nn.Conv2d(64, 64, 3), torch.nn.BatchNorm2d(64), torch.nn.ReLU())
                images = torch.empty(256, 64, 56, 56).half().contiguous(memory_format=layout)
                return gpuwhy.kernels_of(model.half().to(memory_format=layout), images)

        self.agrees(kernels(torch.contiguous_format), {"channels_last": None}, kernels(torch.channels_last))

    @pytest.mark.parametrize("training", [False, True])
    def test_fused_attention(self, torch, training):
        class Attention(torch.nn.Linear):
            def forward(self, x, fused):
                q, k, v = super().forward(x).unflatten(-1, (3, 16, 64)).permute(2, 0, 3, 1, 4)
                if fused:
                    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
                future = torch.ones(2048, 2048, dtype=torch.bool, device=x.device).triu(1)
                return (q @ k.mT / 8).masked_fill(future, -torch.inf).softmax(-1) @ v

        with torch.device("meta"):
            model, x = Attention(1024, 3072).bfloat16(), torch.empty(8, 2048, 1024).bfloat16()
        before, after = (gpuwhy.kernels_of(model, x, fused, training=training) for fused in (False, True))
        self.agrees(before, {"fused_attention": None}, after)
