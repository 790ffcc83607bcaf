"""The manual's server answers, and its tutorial runs."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request

from tests import tiny_chat
from tests.conftest import ROOT
from tests.running import run

STORED = ROOT / "tests/stored/0.3.0/exports/onnx"
STEP = re.compile(r"```python\n(.*?)```|^    tensorcode (.*?)$", re.S | re.M)


def ask(port, text, server):
    """It waits for the server to start."""
    body, kind = json.dumps({"text": text}).encode(), {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}/predict", body, kind)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(1200):
        try:
            return json.load(direct.open(request, timeout=120))
        except OSError:
            assert server.poll() is None
            time.sleep(0.1)
    raise TimeoutError


def test_the_server_answers_on_loopback(tmp_path):
    blocks = (code for code, _ in STEP.findall((ROOT / "docs/exports.md").read_text()))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = next(code for code in blocks if "litserve" in code)
    (tmp_path / "serve.py").write_text(program.replace("port=8000", f"port={port}"))
    shutil.copytree(STORED, tmp_path / "tickets-onnx")
    with subprocess.Popen([sys.executable, "serve.py"], cwd=tmp_path, process_group=0) as server:
        try:
            answers = [ask(port, text, server) for text in ("The DISK is full", "slow network")]
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    assert [answer["label"] for answer in answers] == ["disk_full", "network_slow"]


def test_the_chat_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny, names = tiny_chat.chat_model(tmp_path / "tiny", "qwen"), {}
    for code, command in STEP.findall((ROOT / "docs/tutorials/chat-model.md").read_text()):
        if code:
            exec(code, names)
        else:
            run(*shlex.split(re.sub(r"foundation=\S+", f"foundation={tiny}", command)))
    assert names["messages"][-1]["role"] == "assistant" and names["reply"]
