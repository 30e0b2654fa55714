import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.readers.kernels.read import as_kernels
from gpuwhy.readers.sniff import kind_of
from tests.readers.traces.writing import ADD, GEMM, NCCL, Program, steady_matmuls


@pytest.fixture
def rows(tmp_path):
    return lambda program: as_kernels(program.write(tmp_path / "t.json")).table.filter(pl.col("op") != "idle")


@given(st.lists(st.tuples(st.sampled_from([GEMM, ADD, NCCL]), st.integers(10, 900), st.integers(1, 300)), min_size=1))
def test_rows_add_up_to_the_span(tmp_path_factory, events):
    program = Program()
    for stream, (name, start, length) in enumerate(events):
        program.kernel(name, start, length, stream=stream)
    table = as_kernels(program.write(tmp_path_factory.getbasetemp() / "span.json")).table
    span_us = max(start + length for _, start, length in events) - min(start for _, start, _ in events)
    assert table["latency_ms"].sum() == pytest.approx(span_us / 1e3)
    assert (table["op"] != "idle").sum() == sum(name != NCCL for name, _, _ in events)


def test_the_operator_is_the_innermost_on_the_launching_thread(rows):
    program = Program().operator("aten::linear", 0, 100, [[8, 16], [32, 16]])
    program.operator("aten::addmm", 10, 80, [[32], [8, 16], [16, 32], [], []]).host("aten::empty", 12, 3)
    program.host("aten::mm", 20, 30, thread=6, **{"Input Dims": [[9, 9], [9, 9]], "External id": 77})
    program.kernel(GEMM, 200, 50, launched=30, **{"External id": 77})
    assert rows(program)["m", "n", "k", "flops", "dtype"].rows() == [(8, 32, 16, 2 * 8 * 32 * 16, "fp32")]


def test_an_operators_work_is_counted_once(rows):
    program = Program().operator("aten::mm", 0, 100, [[64, 4096], [4096, 64]])
    program.kernel("cutlass_80_tensorop_s1688gemm_64x64_16x6_nn", 200, 20, launched=10)
    table = rows(program.kernel("splitKreduce_kernel", 220, 30, launched=20))
    assert table["flops", "dtype"].rows() == [(2 * 64 * 64 * 4096, "tf32"), (None, None)]


def test_shapes_as_the_real_profiler_records_them(rows, tmp_path):
    """The operators are real, from a CPU profile; a kernel is invented for each."""
    torch = pytest.importorskip("torch", reason="needs PyTorch to write a profile")
    from torch.utils.flop_counter import FlopCounterMode

    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ConvTranspose2d(8, 4, 3, 2), nn.Linear(17, 5))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profiler:
        model(torch.ones(2, 3, 16, 16)).sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "cpu.json"))
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(2, 3, 16, 16)).sum().backward()
    program = Program()
    for index, event in enumerate(json.loads((tmp_path / "cpu.json").read_text())["traceEvents"]):
        if event.get("name") in ("aten::convolution", "aten::convolution_backward", "aten::mm", "aten::addmm"):
            program.host(event["name"], 100 * index, 90, **event["args"])
            if "convolution" in event["name"]:
                program.host("aten::cudnn_inner", 100 * index + 1, 80)
            program.kernel(GEMM, 100 * index + 10, 10).kernel(GEMM, 100 * index + 30, 10)
    assert rows(program)["flops"].sum() == counter.get_total_flops()


def test_attention_shapes(rows):
    program = Program().operator(
        "aten::_scaled_dot_product_flash_attention", 0, 99, [[2, 8, 128, 64]] * 3, ["c10::Half"] * 3
    )
    program.host("aten::_flash_attention_forward", 5, 50).kernel("flash_fwd_kernel", 100, 20, launched=10)
    assert rows(program)["op", "dtype", "flops"].rows() == [("attention", "fp16", 4 * 16 * 128 * 128 * 64)]


@pytest.mark.parametrize(
    ("operator", "position"),
    [
        *(("flash_attention", 4), ("efficient_attention", 6), ("cudnn_attention", 6)),
        *(("flash_attention_backward", 11), ("efficient_attention_backward", 11), ("cudnn_attention_backward", 14)),
    ],
)
def test_causal_attention_does_about_half_the_arithmetic(tmp_path, operator, position):
    def tflops(is_causal):
        values = [str(not is_causal)] * position + [str(is_causal), str(not is_causal)]
        name, dims = f"aten::_scaled_dot_product_{operator}", [[2, 8, 4096, 64]] * 4
        program = Program().operator(name, 0, 99, dims, ["c10::Half"] * 4, values)
        path = program.kernel("fmha_kernel", 100, 2000, launched=10).write(tmp_path / "t.json")
        return gpuwhy.diagnose(path).gpus[0].kernels.top[0].tflops

    assert tflops(True) / tflops(False) == pytest.approx(33 / 64)


@pytest.mark.parametrize(
    ("operator", "types", "dtype", "result_bytes"),
    [
        ("aten::_scaled_mm", ["c10::Float8_e4m3fn", "c10::Float8_e5m2", "float", "float"], "fp8", 2),
        ("aten::_int_mm", ["signed char", "signed char"], "int8", 4),
    ],
)
def test_eight_bit_factors_are_not_taken_for_their_scales(rows, tmp_path, operator, types, dtype, result_bytes):
    program = Program().operator(operator, 0, 99, [[8192, 8192]] * 2 + [[]] * (len(types) - 2), types)
    program.kernel(GEMM, 100, 9000, launched=10)
    assert rows(program)["dtype", "bytes"].rows() == [(dtype, (2 + result_bytes) * 8192**2)]
    found = {one.code: one for one in gpuwhy.diagnose(program.write(tmp_path / "8.json")).findings}
    assert "tensor cores are in use" in found["compute_bound"].advice


def test_predicting_a_trace(cli, tmp_path):
    path = steady_matmuls().kernel("custom", 120_000, 25_000).write(tmp_path / "t.json")
    unchanged = cli.json("predict", path, "--device", "T4")["latency_ms"]
    assert unchanged == pytest.approx(144, rel=0.002)
    assert gpuwhy.predict(path, device="T4", power_limit_w=50).latency_ms > 1.05 * unchanged
    assert 19 < gpuwhy.predict(path, device="A100").latency_ms < 0.7 * unchanged


@pytest.mark.parametrize(
    ("name", "device"),
    [
        ("a100-training.json.gz", "A100"),
        ("v100-ns-resolution.json.gz", "V100-32GB"),
        ("no-device-properties.json.gz", "L4"),
    ],
)
def test_a_real_trace_gives_back_its_span(shared_data, name, device):
    path = shared_data / "traces" / name
    span_ms = gpuwhy.diagnose(path).gpus[0].kernels.span_ms
    assert gpuwhy.predict(path, device=device).latency_ms == pytest.approx(span_ms, rel=0.002)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My model\nName;Latency (ms)\nstep;1,5\n", True),
        ("m\tn\tk\n8\t8\t8\n", True),
        ("timestamp,name,gpu_util,temp,latency_ms\n1,T4,50,60,3\n", False),
        ("name,power_w\nT4,60\n", False),
    ],
)
def test_a_kernel_table_is_told_from_a_log(tmp_path, text, expected):
    (tmp_path / "file.csv").write_text(text)
    assert kind_of(tmp_path / "file.csv") == ("kernel table" if expected else "log")
