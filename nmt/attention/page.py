"""Attention as one HTML page that needs no other file and no network."""

import json
from pathlib import Path

from nmt.attention.maps import SentenceAttention
from nmt.storage import new_file


def write_page(attention: SentenceAttention, path: Path) -> None:
    maps = [
        vars(each) | {"weights": (100 * each.weights).round().astype(int).tolist()}
        for each in attention.maps
    ]
    data = json.dumps(vars(attention) | {"maps": maps}, separators=(",", ":"))
    # With no "<" left, nothing in a sentence can end the script element. The page's own code
    # then uses these strings as text only.
    template = Path(__file__).with_name("page.html").read_text("utf-8")
    with new_file(path) as stream:
        stream.write(template.replace("{{data}}", data.replace("<", "\\u003c")).encode())
