"""Put `nmt serve` under load on loopback, and measure its speed, latency and memory.

Each client sends one sentence, waits for the answer, and sends the next.
"""

import argparse
import collections
import http.client
import itertools
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nmt.text.lines import encode_lines, read_lines

NMT = [sys.executable, "-m", "nmt_cli"]


class Answer(NamedTuple):
    status: int
    text: str | None
    seconds: float


class Clients:
    def __init__(self, url: str) -> None:
        self.address = url.removeprefix("http://")
        language = json.loads(self.get("/frontend/settings"))["language"]
        self.languages = {side: language[side]["code"] for side in ("source", "target")}

    def get(self, path: str) -> str:
        connection = http.client.HTTPConnection(self.address)
        connection.request("GET", path)
        return connection.getresponse().read().decode()

    def metric(self, name: str) -> float:
        found = re.search(rf"(?m)^{name} (\S+)", self.get("/metrics"))
        return float(found[1]) if found else float("nan")

    def send(self, lines: Sequence[str], clients: int) -> tuple[list[Answer], float]:
        """Send each line as a request. Return the answers, and the seconds that all took."""
        own = threading.local()

        def ask(line: str) -> Answer:
            if not hasattr(own, "connection"):
                own.connection = http.client.HTTPConnection(self.address, timeout=300)
            body, start = json.dumps({"q": line, **self.languages}), time.perf_counter()
            own.connection.request("POST", "/translate", body, {"Content-Type": "application/json"})
            response = own.connection.getresponse()
            text = json.loads(response.read()).get("translatedText")
            return Answer(response.status, text, time.perf_counter() - start)

        start = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            return list(pool.map(ask, lines)), time.perf_counter() - start


def generate(model: Sequence[str], lines: Sequence[str]) -> tuple[list[str], float]:
    """Return `nmt generate`'s output, and its seconds less those for one word, which load it."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "source.txt"), Path(folder, "output.txt")
        for text in (["Yes"], lines):
            source.write_bytes(encode_lines(text))
            start = time.perf_counter()
            command = [*NMT, "generate", *model, "-i", str(source), "-o", str(output)]
            subprocess.run([*command, "--split-sentences"], check=True, capture_output=True)
            seconds.append(time.perf_counter() - start)
        return list(read_lines(output)), seconds[1] - seconds[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source", type=Path, help="sentences, one a line")
    parser.add_argument("--requests", type=int, default=10_000, help="for the memory")
    parser.add_argument("--precision", default="float32")
    options = parser.parse_args()
    model = ["--model", options.model, "--precision", options.precision]
    lines = [line.strip() for line in read_lines(options.source) if line.strip()]
    expected, seconds = generate(model, lines)
    on_a_file = len(lines) / seconds
    print(f"generate: {on_a_file:.1f} sentences a second.\n")

    command = [*NMT, "serve", *model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            clients = Clients(server.stdout.readline().strip())
            clients.send(lines[:32], 32)
            print(
                "| Clients | Sentences a second | Of generate's | Median | 99th percentile "
                "| As generate's |"
            )
            print("|---" * 6 + "|")
            for count, some in ((1, lines[:100]), (32, lines)):
                answers, seconds = clients.send(some, count)
                median, slowest = 1000 * np.percentile([each.seconds for each in answers], [50, 99])
                same = sum(each.text == text for each, text in zip(answers, expected, strict=False))
                rate = len(some) / seconds
                print(
                    f"| {count} | {rate:.1f} | {rate / on_a_file:.0%} | {median:,.0f} ms "
                    f"| {slowest:,.0f} ms | {same:,} of {len(some):,} |",
                    flush=True,
                )

            endless, sizes = itertools.cycle(lines), []
            for _ in range(5 if options.requests else 0):
                clients.send(list(itertools.islice(endless, options.requests // 5)), 32)
                sizes.append(f"{clients.metric('process_resident_memory_bytes') / 1e6:,.0f}")
            print(f"\nMB after each fifth of {options.requests:,} requests: {', '.join(sizes)}.")

            answers, _ = clients.send(list(itertools.islice(endless, 200)), 200)
            statuses = collections.Counter(each.status for each in answers)
            refusals = [each.seconds for each in answers if each.status == 429] or [float("nan")]
            print(
                f"Of 200 requests at once, {statuses[200]} were answered, and {statuses[429]} got "
                f"429, after a median of {1000 * np.median(refusals):,.0f} ms."
            )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
