"""The tests of several processes share these helpers."""

import socket

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launched_by_hand(port, rank, size, **more):
    """Return the environment that a launcher gives to one of its processes."""
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    return place | {"RANK": str(rank), "WORLD_SIZE": str(size)} | more


def assert_same_curve(cli, first, second, tolerance=5e-3):
    for key in ("step", "target_tokens", "loss", "valid_loss"):
        one, other = ([e[key] for e in cli.log(run) if key in e] for run in (first, second))
        assert one and other == pytest.approx(one, abs=tolerance)
