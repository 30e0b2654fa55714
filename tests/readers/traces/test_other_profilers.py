"""Invented traces in the layouts of JAX's profiler, of Nsight Systems with several ranks, and with kernels missing."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

import gpuwhy
from gpuwhy.analysis.traces.top_kernels import short_name
from tests.analysis.logs import MATMUL, codes, rows, write_log
from tests.readers.traces.writing import ADD, GEMM, Program, write_nsys_database


def jax_trace(path, *, gap_us=0, device="/device:GPU:1"):
    def named(kind, pid, tid, name):
        return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}

    def timed(pid, tid, name, start, length, **args):
        return {"ph": "X", "pid": pid, "tid": tid, "name": name, "ts": start, "dur": length, "args": args}

    events = [named("process_name", 2, 0, device), named("process_name", 701, 0, "/host:CPU")]
    events += [named("thread_name", 2, 14, "Stream #14(Compute,MemcpyH2D)"), named("thread_name", 2, 99, "XLA Ops")]
    events.append(
        timed(2, 14, "MemcpyH2D", 0, 100, memcpy_details="kind_src:pageable kind_dst:device size:4096 dest:0")
    )
    for at in range(12):
        start, launch = 100 + at * (500 + gap_us), {"correlation_id": str(at)}
        events.append(timed(701, 3, "gemm_fusion_dot", start - 9, 5, **launch))
        events.append(timed(2, 14, "gemm_fusion_dot", start, 500, kernel_details="regs:32 grid:64,2,1", **launch))
        events.append(timed(2, 99, "dot.7", start, 500))
        events.append(timed(701, 3, "$train.py:8 next_batch", start + 500, gap_us * 0.9))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps({"displayTimeUnit": "ns", "traceEvents": [*events, {}]}).encode()))
    return path


def test_jax_kernels_are_those_of_the_streams(tmp_path):
    diagnosis = gpuwhy.diagnose(jax_trace(tmp_path / "a.trace.json.gz"))
    (gpu,) = diagnosis.gpus
    assert (gpu.id, gpu.kernels.count, gpu.kernels.span_ms, gpu.kernels.busy_pct) == ("1", 12, 6.1, 100)
    assert (gpu.kernels.copies.host_to_device.bytes, gpu.kernels.copies.host_to_device.pageable_ms) == (4096, 0.1)
    assert gpu.trace.events["blocks"].max() == 128
    assert diagnosis.notes == ()


@pytest.mark.parametrize(("gap_us", "code"), [(5000, "host_waiting"), (600, "launch_bound")])
def test_jax_users_are_advised_in_jaxs_terms(tmp_path, gap_us, code):
    diagnosis = gpuwhy.diagnose(jax_trace(tmp_path / "a.trace.json.gz", gap_us=gap_us))
    assert codes(diagnosis) == [code]
    assert "jax." in diagnosis.findings[0].advice
    assert "torch" not in gpuwhy.to_markdown(diagnosis).lower()
    assert ("train.py:8 next_batch" in diagnosis.findings[0].summary) == (code == "host_waiting")


def test_of_jaxs_folder_the_last_run_is_read_once(tmp_path):
    runs = tmp_path / "plugins" / "profile"
    jax_trace(runs / "2026_01_01_09_00_00" / "a.trace.json.gz", gap_us=5000)
    for name in ("a.trace.json.gz", "perfetto_trace.json.gz"):
        jax_trace(runs / "2026_01_02_09_00_00" / name)
    assert [gpu.kernels.busy_pct for gpu in gpuwhy.diagnose(tmp_path).gpus] == [100]


def test_a_jax_trace_of_no_gpu_is_refused_in_jaxs_terms(tmp_path):
    with pytest.raises(gpuwhy.GpuwhyError, match=r"no GPU kernels.*jax\.profiler"):
        gpuwhy.diagnose(jax_trace(tmp_path / "a.trace.json.gz", device="/device:TPU:0"))


def test_ranks_that_each_call_their_gpu_0_are_apart(tmp_path):
    with closing(sqlite3.connect(write_nsys_database(tmp_path / "a.sqlite"))) as connection, connection:
        connection.execute("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET deviceId = 0")
        connection.execute("CREATE TABLE TARGET_INFO_CUDA_DEVICE(pid, cudaId, gpuId)")
        connection.execute("INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (100, 0, 3), (200, 0, 2)")
    gpus = gpuwhy.diagnose(tmp_path / "a.sqlite").gpus
    found = [(gpu.id, gpu.name, gpu.kernels.count, bool(gpu.kernels.copies)) for gpu in gpus]
    assert found == [("2", "NVIDIA L4", 2, False), ("3", "Tesla T4", 2, True)]


def decoding(graph_kernels):
    """Each step replays a graph for 4 ms, waits for it, and runs one small kernel."""
    program = Program()
    for step in range(15):
        start = 1000 + step * 4200
        program.host("cudaGraphLaunch", start, 30, "cuda_runtime", correlation=10_000 + step)
        if graph_kernels:
            program.kernel(GEMM, start + 40, 4000, launched=False)
            program.events[-1]["args"]["correlation"] = 10_000 + step if graph_kernels == "linked" else 0
        program.host("cudaStreamSynchronize", start + 35, 4010, "cuda_runtime").kernel(ADD, start + 4080, 100)
    return program


def test_a_trace_without_its_graphs_kernels_gives_no_verdict(cli, tmp_path):
    diagnosis = gpuwhy.diagnose(path := decoding(None).write(tmp_path / "t.json"))
    (gpu,) = diagnosis.gpus
    assert (gpu.bottleneck, gpu.confidence, gpu.scores, codes(diagnosis)) == ("unknown", "low", None, [])
    assert (gpu.budget_s.starved, gpu.budget_s.total()) == pytest.approx((0, gpu.duration_s))
    assert "incomplete" in diagnosis.verdict
    assert [note.code for note in diagnosis.notes] == ["incomplete_trace"]
    assert "incomplete" in gpuwhy.to_html(diagnosis)
    log = write_log(tmp_path / "log.csv", rows(30, MATMUL, mem_util_pct=65), name="Tesla T4")
    assert gpuwhy.diagnose([log, path]).gpus[0].bottleneck == gpuwhy.diagnose(log).gpus[0].bottleneck


@pytest.mark.parametrize("graph_kernels", ["linked", "unlinked"])
def test_a_trace_with_its_graphs_kernels_is_whole(tmp_path, graph_kernels):
    diagnosis = gpuwhy.diagnose(decoding(graph_kernels).write(tmp_path / "t.json"))
    assert diagnosis.gpus[0].scores.mean_pct > 95
    assert "incomplete_trace" not in {note.code for note in diagnosis.notes}


@pytest.mark.parametrize(
    ("name", "communicates"),
    [
        ("void dpsk::ep::intranode::combine<__nv_bfloat16, 4>(int*)", True),
        ("void internode_ll::dispatch<true>(void*)", True),
        ("void tensorrt_llm::kernels::oneShotAllReduceKernel<half>(int)", True),
        ("userbuffers_fp16_sum_inplace_gpu_rr_rs<8>(int)", True),
        ("void moe::dispatch_tokens<float>(float*)", False),
        ("void at::native::reduce_kernel<512, 1>(int)", False),
    ],
)
def test_communication_is_known_by_its_library(tmp_path, name, communicates):
    kernels = gpuwhy.diagnose(Program().kernel(name, 100, 50).write(tmp_path / "t.json")).gpus[0].kernels
    assert (kernels.communication is not None) == communicates


@pytest.mark.parametrize(
    "name",
    [
        "std::enable_if<((4)>(0))&&lib::fits<float>::value, void>::type lib::scale<float, 4>(float*, int)",
        "std::enable_if<(2)>(1), void>::type lib::scale<2>(float*)",
        "std::enable_if<!(sizeof (int)<(8)), void>::type (anonymous namespace)::scale<(lib::Mode)1>(void (*)(int))",
        "decltype (lib::result(0)) lib::scale<float>(float*)",
        "void scale<lib::run(int)::{lambda(float)#1}>(int)",
    ],
)
def test_a_short_name_is_the_functions_own(name):
    assert short_name(name) == "scale"


@pytest.mark.parametrize(
    "name",
    [
        "std::enable_if<true, void>::type internal::scale<int, int, flo",
        "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::scale<a, b> > >(x::Params)",
    ],
    ids=["cut short", "in a shell"],
)
def test_a_short_name_from_an_odd_signature(name):
    assert short_name(name) == "scale"


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("sm90_xmma_gemm_e4m3bf16_e4m3f32_f32_tn", "fp8"), ("nvjet_qqtst_128x128", "fp8"), ("xmma_gemm_i8i32_tn", "int8")],
)
def test_eight_bit_matmuls_are_known_by_their_names(tmp_path, name, dtype):
    (gpu,) = gpuwhy.diagnose(Program().kernel(name, 100, 900).write(tmp_path / "t.json")).gpus
    assert gpu.trace.events["dtype"].to_list() == [dtype]
