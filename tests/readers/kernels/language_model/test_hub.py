"""`hf:NAME`, with the real client and a stand-in for the hub on loopback."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.readers.kernels.language_model.configs import GPT2

pytest.importorskip("huggingface_hub", reason='needs the hub\'s client: pip install ".[hub]"')
REQUEST = ("--prompt", 8, "--generate", 2, "--device", "L4")
ERRORS = {"gated": (403, "GatedRepo"), "missing": (404, "RepoNotFound"), "gguf": (404, "EntryNotFound")}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.paths.add(self.path)
        status, error = next((answer for name, answer in ERRORS.items() if f"/{name}/" in self.path), (200, None))
        body = json.dumps(GPT2).encode()
        self.send_response(status)
        headers = {"X-Error-Code": error} if error else {"ETag": '"1"', "X-Repo-Commit": "a" * 40}
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths = set()
        server.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            **dict.fromkeys(("HF_HOME", "HF_HUB_CACHE"), str(tmp_path)),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_config_is_fetched_and_it_is_kept_for_offline_use(cli, hub):
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    assert "give that file" in cli.refusal("predict", "hf:some/model", *REQUEST, env=offline)
    assert hub.paths == set()
    found = cli.json("predict", "hf:some/model", *REQUEST, env=hub.env)
    assert (found["source"], found["language_model"]["parameters"]) == ("hf:some/model", 124_439_808)
    assert hub.paths == {"/some/model/resolve/main/config.json"}
    assert cli.json("predict", "hf:some/model", *REQUEST, env=offline) == found


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a/gated", "is gated"), ("a/missing", "no such model"), ("a/gguf", "has no config.json"), ("../a", "no name")],
)
def test_a_refusal_says_why_and_how_to_pass_the_file(cli, hub, name, cause):
    message = cli.refusal("predict", f"hf:{name}", *REQUEST, env=hub.env)
    assert cause in message
    assert "give that file" in message


def test_without_the_extra_it_says_what_to_install():
    code = "import sys; sys.modules['huggingface_hub'] = None; from gpuwhy.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "predict", "hf:a/b", *map(str, REQUEST)], capture_output=True)
    assert done.returncode == 2
    assert b".[hub]" in done.stderr
    assert b"give that file" in done.stderr
