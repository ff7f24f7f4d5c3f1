"""`hf-ner serve` under load, beside the stock pipeline behind FastAPI and LitServe, with the same weights.

Needs the `benchmarks` extra, and wrk on PATH. A model is a stock token classifier, or one of hf-ner's with a `crf` or
`softmax` head. The last one is also the one whose memory is watched.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import torch
from common import print_table, processor, seconds, sentences, stock_network
from prometheus_client.parser import text_string_to_metric_families

import hf_ner
from hf_ner.kernels.cpu_layers import has_native_bf16

CLIENTS = 32
CORES = torch.get_num_threads()
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "HF_NER_TOKEN"}  # before tagging adds to it
PEERS = [f"FastAPI:{CORES}:1", f"LitServe:{CORES}:{max(2, CLIENTS // CORES)}", f"LitServe:1:{CLIENTS}"]
HEADERS = {"Content-Type": "application/json"}
# Each client sends the next of the bodies in a file as soon as it has its answer.
WRK_SCRIPT = """
local requests, last = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body))
  end
end
function request()
  last = last % #requests + 1
  return requests[last]
end
function done(summary, latency)
  local e = summary.errors
  local errors = e.connect + e.read + e.write + e.status + e.timeout
  print(errors, summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3)
end
"""


class Load(NamedTuple):
    requests: float
    seconds: float
    median: float  # milliseconds
    p99: float

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


@dataclass
class Server:
    port: int
    path: str
    work: Path

    def send(self, method: str, path: str, body: str | None = None) -> closing[HTTPConnection]:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=300)
        connection.request(method, path, body, HEADERS)
        return closing(connection)

    def is_ready(self) -> bool:
        with suppress(ConnectionError), self.send("GET", "/health") as connection:
            return connection.getresponse().status == 200
        return False

    def load(self, duration: int, clients: int = CLIENTS) -> Load:
        command = ["wrk", "-t1", f"-c{clients}", f"-d{duration}", "--timeout=60", "-s", self.work / "wrk.lua"]
        url = f"http://127.0.0.1:{self.port}{self.path}"
        output = subprocess.run([*command, url, self.work / "bodies"], capture_output=True, text=True, check=True)
        errors, *figures = map(float, output.stdout.splitlines()[-1].split())
        if errors or not figures[0]:
            sys.exit(f"Requests failed, or none was answered:\n{output.stdout}")
        return Load(*figures)

    def warm_load(self, duration: int) -> Load:
        self.load(max(1, duration // 2))
        with self.send("POST", self.path, '{"inputs": "Oslo"}') as connection:
            connection.getresponse()  # By now, the requests that wrk left behind are done.
        return self.load(duration)

    def megabytes(self) -> float:
        with self.send("GET", "/metrics") as connection:
            families = text_string_to_metric_families(connection.getresponse().read().decode())
        return next(each for each in families if each.name == "process_resident_memory_bytes").samples[0].value / 1e6


@contextmanager
def started(words: Sequence[object], path: str, work: Path, threads: int = CORES) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Server(free.getsockname()[1], path, work)
    command = [sys.executable, *map(str, words), f"--port={server.port}"]
    environment = ENVIRONMENT | {"OMP_NUM_THREADS": str(threads)}
    with (work / "log").open("w") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0)
    try:
        while not server.is_ready():
            if process.poll() is not None:
                sys.exit((work / "log").read_text())
            time.sleep(0.1)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def watch_memory(server: Server, requests: int) -> str:
    """Resident memory once warm, and after each fifth of `requests` more."""
    sent, sizes = 0.0, [f"{server.megabytes():,.0f} MB once warm"]
    for fifth in range(1, 6):
        while sent < requests * fifth / 5:
            sent += server.load(3).requests
        sizes.append(f"{server.megabytes():,.0f} after {sent:,.0f}")
    return f"Memory: {', '.join(sizes)} requests."


def compare(model: str, args: argparse.Namespace, memory_requests: int, work: Path) -> None:
    ner = hf_ner.load(model, device="cpu")
    network = stock_network(ner.model)
    network.save_pretrained(work / "stock")
    ner.model.tokenizer.save_pretrained(work / "stock")
    texts = [example.text for example in sentences("eng.testb", 400 if network.config.hidden_size > 512 else 1500)]
    (work / "bodies").write_text("".join(json.dumps({"inputs": text}) + "\n" for text in texts))
    (work / "wrk.lua").write_text(WRK_SCRIPT)
    offline = len(texts) / min(seconds(lambda: ner(texts)) for _ in range(2 + args.seconds // 4))

    with started(["-m", "hf_ner", "serve", model, "--device=cpu"], "/", work) as server:
        ours = server.warm_load(args.seconds)
        memory = watch_memory(server, memory_requests) if memory_requests else ""
        single = {"1 client": server.load(max(1, args.seconds // 2), clients=1)}
        with server.send("POST", "/", json.dumps({"inputs": (" ".join(texts) * 100)[:1_000_000]})):
            single["1 client, beside a document of 1 MB"] = server.load(max(1, args.seconds // 2), clients=1)

    peers, dtype = {}, "bfloat16" if has_native_bf16(torch.device("cpu")) else "float32"
    for name, workers, batch in (peer.split(":") for peer in args.peer or PEERS):
        script, threads = Path(__file__).with_name("serving_peers.py"), max(1, CORES // int(workers))
        words = [script, name, work / "stock", f"--dtype={dtype}", f"--workers={workers}", f"--batch_size={batch}"]
        with started(words, "/tag", work, threads) as server:
            batches = f", batches of {batch}" if name == "LitServe" else ""
            peers[f"{name}, {workers} × {threads} threads{batches}"] = server.warm_load(args.seconds)

    def row(name: str, load: Load, ratios: str = "") -> list[str]:
        return [name, f"{load.rate:,.0f}{ratios}", f"{load.median:,.1f}", f"{load.p99:,.1f}"]

    best = max(load.rate for load in peers.values())
    rows = [row(*peer) for peer in peers.items()]
    rows.append(row("`hf-ner serve`", ours, f" ({ours.rate / best:.2f}×; {ours.rate / offline:.0%} of offline)"))
    rows += [row(f"`hf-ner serve`, {name}", load) for name, load in single.items()]
    rows.append(["`hf_ner.load`, offline", f"{offline:,.0f}", "", ""])
    print_table([f"`{Path(model).name}`", "sentences/s", "median, ms", "p99, ms"], rows)
    print(f"\n{memory}".rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--seconds", type=int, default=5, help="of load on each server, after half as many to warm up")
    parser.add_argument("--memory_requests", type=int, default=100_000)
    parser.add_argument("--peer", action="append", metavar="NAME:WORKERS:BATCH", help=f"default: {' '.join(PEERS)}")
    args = parser.parse_args()
    print(f"{processor()}; {CLIENTS} clients\n")
    for model in args.models:
        with tempfile.TemporaryDirectory() as work:
            compare(model, args, args.memory_requests if model == args.models[-1] else 0, Path(work))


if __name__ == "__main__":
    main()
