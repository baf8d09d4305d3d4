"""The server copes with many clients at once, and with some that misbehave."""

import json
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from nmt.search.engine import Engine
from tests.documents.models import Notes

EN_DE = {"source": "en", "target": "de"}


def ask(client, text):
    return client.post("/translate", json={"q": text, **EN_DE})


def metric(client, name):
    return float(re.search(rf"(?m)^{name} (\S+)", client.get("/metrics").text)[1])


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("It never happened.")


@pytest.fixture
def gate(monkeypatch):
    """Hold the search's steps back until this event is set."""
    event, step = threading.Event(), Engine.step
    monkeypatch.setattr(Engine, "step", lambda engine: event.wait(30) and step(engine))
    yield event
    event.set()


def test_clients_share_batches_and_each_gets_its_own_answer(client, pairs, gate):
    texts = [(f"{source} [X{n}X]", n, source) for n, source in enumerate(list(pairs) * 3)]
    with ThreadPoolExecutor(32) as pool:
        answers = pool.map(lambda each: ask(client, each[0]).json()["translatedText"], texts)
        wait_for(lambda: metric(client, "nmt_queue") == 32)
        gate.set()
        assert list(answers) == [f"{pairs[source]} [X{n}X]" for _, n, source in texts]
    # Without shared batches, each step would have one sentence.
    sentences, steps = (metric(client, f"nmt_decoder_{x}_total") for x in ("sentences", "steps"))
    assert sentences >= steps + 10


def test_overload_is_refused_at_once_and_the_rest_are_answered(start, pairs, gate):
    client, sources = start(max_queue=3), list(pairs)[:3]
    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(lambda text: ask(client, text).json()["translatedText"], sources)
        wait_for(lambda: metric(client, "nmt_queue") == 3)
        refused = ask(client, "A dog.")
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert client.get("/health").status_code == 200
        gate.set()
        assert list(answers) == list(pairs.values())[:3]
    assert ask(client, "A dog.").status_code == 200


def connect(client):
    return socket.create_connection((client.base_url.host, client.base_url.port))


def test_dropped_connections_and_junk_harm_nobody(start, pairs, gate):
    client, (source, expected) = start(reporter=(notes := Notes())), next(iter(pairs.items()))
    body = json.dumps({"q": [f"{source[:-1]} {n}." for n in range(200)], **EN_DE})
    head = "POST /translate HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    with ThreadPoolExecutor(1) as pool:
        patient = pool.submit(ask, client, source)
        for junk in (head + body[:50], "\0\1 nonsense\r\n\r\n"):
            with connect(client) as connection:
                connection.sendall(junk.encode())
        with connect(client) as connection:
            connection.sendall((head + body).encode())
            wait_for(lambda: metric(client, "nmt_queue") == 2)
        wait_for(lambda: 'status="499"} 2.0' in client.get("/metrics").text)
        gate.set()
        assert patient.result().json()["translatedText"] == expected
    wait_for(lambda: metric(client, "nmt_queue") == 0)
    # The 200 sentences of the client that hung up were not translated.
    assert metric(client, "nmt_decoder_sentences_total") < 200
    assert not notes.warnings


def test_a_failure_is_reported_without_the_text_and_the_server_goes_on(start, monkeypatch):
    client, secret = start(reporter=(notes := Notes())), "My diary"

    def fail(_):
        raise RuntimeError(secret)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "step", fail)
        answer = ask(client, secret)
    assert (answer.status_code, answer.json()) == (500, {"error": "Cannot translate the text"})
    assert "RuntimeError" in notes.warnings[0] and secret not in notes.warnings[0]
    assert ask(client, secret).status_code == 200


def test_closing_answers_the_requests_that_have_come(client, pairs, gate):
    source, expected = next(iter(pairs.items()))
    with ThreadPoolExecutor(2) as pool:
        answer = pool.submit(ask, client, source)
        wait_for(lambda: metric(client, "nmt_queue") == 1)
        closed = pool.submit(client.server.close)

        def is_refused():
            with socket.socket() as probe:
                return probe.connect_ex((client.base_url.host, client.base_url.port))

        wait_for(is_refused)
        gate.set()
        assert answer.result().json()["translatedText"] == expected
        closed.result()
    assert not [
        each for each in threading.enumerate() if each.name.startswith(("nmt-sch", "nmt-req"))
    ]


def test_the_command_listens_on_loopback_logs_no_text_and_stops_cleanly(trained):
    with trained.start("serve --port 0", env={"NMT_API_KEY": "hush"}) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            for key, target, status in (
                ("hush", "de", 200),
                ("hush", "xx", 400),
                ("no", "de", 403),
            ):
                fields = {"q": "My diary", "source": "en", "target": target, "api_key": key}
                assert (
                    httpx.post(f"{url}/translate", params=fields, trust_env=False).status_code
                    == status
                )
        finally:
            server.send_signal(signal.SIGTERM)
        output = "".join(server.communicate(timeout=60))
    assert server.returncode == 0 and not re.search("diary|hush|Traceback", output)
