import csv
import gzip
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from gpuwhy import GpuwhyError
from gpuwhy.model.kernels import KERNEL_COLUMNS
from gpuwhy.readers.kernels.from_csv import read_kernel_table, write_kernel_table
from tests.simulator.tables import kernels

PLAIN = "name,op,m,n,k,bytes,latency_ms\nGélu,matmul,4096,1024,512,,1.5\nrelu,elementwise,,,,33554432,0.25\n"


def read(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_kernel_table(path).table


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.encode("cp1252"),
        PLAIN + "Total,,,,,33554432,1.75\n",
        f"```csv\n{PLAIN}```\n",
        PLAIN.replace("\n", ",check this\n").replace("check this", "Remarks", 1),
        gzip.compress(PLAIN.encode()),
        "sep=;\n"
        + PLAIN.replace(",", ";").replace(".", ",").replace("4096", "4.096").replace("33554432", "33.554.432"),
        PLAIN.replace("4096", '"4,096"').replace("512", "512.0").replace("33554432", "3.3554432E+07"),
        "My layer,,\n\n"
        + PLAIN.replace("\n", ",,\n,,,\n").replace("latency_ms", " Latency (ms)").replace("matmul", "MatMul"),
        "," + PLAIN.replace("\nG", "\n0,G").replace("\nr", "\n1,r"),
    ],
)
def test_tables_read_the_same_however_they_were_saved(content, tmp_path):
    expected = kernels(
        {"name": "Gélu", "op": "matmul", "m": 4096, "n": 1024, "k": 512, "latency_ms": 1.5},
        {"name": "relu", "op": "elementwise", "bytes": 33554432, "latency_ms": 0.25},
    )
    assert_frame_equal(read(tmp_path, content), expected.table)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,latency_ms\na,1\n\nb,-2\n", r"row 2 \(line 4, 'b'\), column latency_ms: -2 is out of range"),
        ("op,latency_ms\ngemm,1\n", "row 1.*column op: 'gemm' is unknown.*matmul"),
        ("name,latncy_ms\na,1\n", "unknown column 'latncy_ms'. Did you mean latency_ms"),
        ("name,Time (us)\na,1\n", "unknown column .*Did you mean latency_ms"),
        ("op,m,n\nmatmul,8,8\n", "row 1.*column k.*too little"),
        ("name,op\na,softmax\n", "row 1.*too little.*bytes"),
        ("op,bytes\nidle,8\n", "row 1.*column latency_ms"),
        ("latency_ms\n2\nfast\n", "row 2.*'fast' is not a number"),
        ("latency_ms\n2\ninf\n", "row 2.*not a number"),
        ("latency_ms,repeat\n1,2.5\n", "column repeat.*whole number"),
        ("latency_ms,compute_share\n1,80\n", "column compute_share.*0 to 1"),
        ('name,latency_ms\na,"1,250"\n', "decimal mark or a thousands separator"),
        ("m,n,k\n4.000,1.000,2.000\n", "row 1.*column m: '4.000' may have a decimal mark or a thousands"),
        ("m;n;k\n4,000;1,000;2,000\n", "row 1.*column m: '4,000' may have"),
        ("m;n;k;latency_ms\n4.000;1.000;2.000;0.25\n", "row 1.*column m: '4.000' may have"),
        ("name;latency_ms\na;0,5\nb;0.25\nc;1.125\n", "row 3.*'1.125' may have"),
        ('name,latency_ms\na,"1,2.5"\n', "is not a number"),
        ("name,latency_ms\na,1,5\n", "line 2 has more cells"),
        ("name,after,latency_ms\na,b,1\n", "column after: no row is named 'b'"),
        ("name,latency_ms\n", "no kernels"),
        ("", "no header"),
    ],
)
def test_a_bad_table_is_refused_naming_the_row_and_column(content, message, tmp_path):
    with pytest.raises(GpuwhyError, match=f"table.csv: .*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("m;n;k\n4.000;1.000;2.000\n", (4000, 1000, 2000)),
        ('m,n,k\n"4,000","1,000","2,000"\n', (4000, 1000, 2000)),
        ("m\tn\tk\n4.096\t1.000\t2 000\n", (4096, 1000, 2000)),
        ("m,n,k,latency_ms\n512.000,8.000,4096.000,1.125\n", (512, 8, 4096, 1.125)),
        ("bytes;latency_ms\n33.554.432;1,125\n", (33554432, 1.125)),
        ("latency_ms;clock_mhz\n1,125;1.590\n", (1.125, 1590)),
        ("latency_ms,clock_mhz\n1.125,885.125\n", (1.125, 885.125)),
        ("latency_ms;compute_share\n1 234,5;12,5 %\n", (1234.5, 0.125)),
        ("latency_ms,compute_share\n.5,.25\n", (0.5, 0.25)),
    ],
)
def test_digit_groups_are_told_from_decimals(tmp_path, content, row):
    names = re.findall(r"\w+", content.partition("\n")[0])
    assert read(tmp_path, content).select(names).rows() == [row]


def test_a_sparse_table_with_every_column_is_read(tmp_path):
    row = ",".join("1.5" if name == "latency_ms" else "" for name in KERNEL_COLUMNS)
    assert read(tmp_path, "\n".join([",".join(KERNEL_COLUMNS), *[row] * 80]))["latency_ms"].to_list() == [1.5] * 80


def test_dependencies_may_be_listed_in_the_usual_ways(tmp_path):
    table = read(tmp_path, 'name,after,latency_ms\na,,1\nb,(none),1\nc,a;b,1\nd,"a, b",1\ne,a b,1\n')
    assert table["after"].to_list() == [None, [], *[["a", "b"]] * 3]


names = st.text("ab=+-@'\",;|\\#() \t\né", min_size=1, max_size=6)


@given(st.lists(st.tuples(names, st.floats(0, 1e6), st.none() | st.integers(0, 3)), min_size=1, max_size=5))
@example([("\n#", 0.0, None)])
def test_a_written_table_reads_back_the_same_and_holds_no_formula(tmp_path_factory, rows):
    labels = [name for name, _, _ in rows]
    written = kernels(
        *(
            {"name": name, "task": name, "latency_ms": ms, "after": None if n is None else labels[:n]}
            for name, ms, n in rows
        ),
        measured_on="Tesla T4",
    )
    path = tmp_path_factory.mktemp("plan") / "plan.csv"
    write_kernel_table(written, path)
    again = read_kernel_table(path)
    assert_frame_equal(again.table, written.table, check_exact=True)
    assert again.measured_on == "Tesla T4"
    with path.open(encoding="utf-8", newline="") as file:
        assert not any(cell.startswith(tuple("=+-@\t")) for cells in csv.reader(file) for cell in cells)
