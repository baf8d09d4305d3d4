import json
import re
import sys

import matplotlib.image
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from nmt import Translator
from nmt.inference.attention import AttentionMap, SentenceAttention, record_attention
from nmt.inference.attention_plots import _write_page
from nmt.inference.options import Options
from tests.browser import PHONE, opened, overflows_sideways

SENTENCE = "The dog sees the lamp because it is old."
AWKWARD = "</script><b id=x>$\\frac$ {{data}} 犬 &amp;"


def test_the_weights_are_those_that_the_fused_kernel_uses(trained, monkeypatch):
    translator, target = Translator.load(trained.run("mine") / "best"), "Der Hund sieht sie."
    attention = record_attention(translator, Options(translator.search), SENTENCE, target)
    calls, fused = [], F.scaled_dot_product_attention

    def spy(queries, keys, values, *rest, **options):
        calls.append((values, fused(queries, keys, values, *rest, **options)))
        return calls[-1][1]

    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    translator.log_probs([SENTENCE], [target])
    assert [each.kind for each in attention.maps] == ["encoder", "decoder", "cross"]
    for each, (values, output) in zip(attention.maps, calls, strict=True):  # Each has one layer.
        assert each.weights.shape == (1, 2, len(each.queries), len(each.keys))
        assert_close(torch.tensor(each.weights) @ values, output, atol=1e-5, rtol=0)


def test_it_prints_the_translation_and_writes_pictures_and_a_page(trained):
    result = trained(["attention", SENTENCE, "--focus", "it"])
    assert result.stdout == trained("generate -i -", SENTENCE).stdout
    folder = trained.run("mine") / "attention"
    for name in ("encoder", "decoder", "cross", "focus"):
        assert matplotlib.image.imread(folder / f"{name}.png").std() > 0.02
    assert not re.search(r"https?:|src=|href=", (folder / "attention.html").read_text("utf-8"))
    trained(["attention", "A dog.", "--kind", "cross"])
    assert sorted(path.name for path in folder.iterdir()) == ["attention.html", "cross.png"]


def awkward_page(cli):
    options = ["--source", AWKWARD, "--target", AWKWARD, "--kind", "cross", "--head", "2"]
    cli(["attention", *options, "-o", "out"])
    return cli.root / "out/attention.html"


def test_users_text_is_only_data_in_the_page(trained):
    page = awkward_page(trained).read_text("utf-8")
    assert page.count("</script>") == 2 and "<b " not in page
    data = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    assert data["source"] == AWKWARD
    assert data["maps"][0]["keys"].count("犬") == 3  # Each of its bytes is a token.
    assert [(each["kind"], each["heads"]) for each in data["maps"]] == [("cross", [2])]


@pytest.mark.slow
def test_a_browser_shows_it_as_text(trained):
    with opened(awkward_page(trained)) as page:
        assert page.locator("#source").text_content() == AWKWARD and not page.locator("b").count()
        assert page.locator("canvas").count() == 1 and page.locator("td").count() > 100


@pytest.mark.slow
@pytest.mark.parametrize(("layers", "heads"), [(6, 8), (12, 12)])  # T5 small and base have these.
def test_the_chosen_map_is_in_view_and_the_thumbnails_are_numbered(tmp_path, layers, heads):
    tokens = [f"▁word{n}" for n in range(38)]  # A sentence of 25 words has about so many.
    weights = torch.eye(38).expand(layers, heads, 38, 38).numpy()
    numbers = [list(range(1, count + 1)) for count in (layers, heads)]
    cross = AttentionMap("cross", tokens, tokens, weights, *numbers)
    _write_page(SentenceAttention(SENTENCE * 3, SENTENCE * 3, [cross]), {}, tmp_path / "a.html")

    with opened(tmp_path / "a.html") as page:
        from playwright.sync_api import expect

        expect(page.locator("#map")).to_be_in_viewport(ratio=1)
        last = page.get_by_role("button", name=f"Layer {layers}, head {heads}")
        last.click()
        expect(page.locator("caption")).to_contain_text(f"Layer {layers}, head {heads}")
        expect(page.locator("#map")).to_be_in_viewport(ratio=1)
        box = last.bounding_box()
        row, column = (
            page.locator("#heads").get_by_text(label, exact=True).bounding_box()
            for label in (f"Layer {layers}", str(heads))
        )
        assert box["y"] <= row["y"] + row["height"] / 2 <= box["y"] + box["height"]
        assert box["x"] <= column["x"] + column["width"] / 2 <= box["x"] + box["width"]

        page.set_viewport_size(PHONE)
        page.get_by_role("button", name="Layer 1, head 2").click()
        expect(page.locator("caption")).to_be_in_viewport()
        assert not overflows_sideways(page)


def test_without_matplotlib_the_page_is_written_and_the_remedy_named(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "pip install matplotlib" in trained.fails(["attention", SENTENCE, "-o", "out"])
    assert (trained.root / "out/attention.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a sentence"),
        ([" "], "has 0 tokens"),
        ([SENTENCE * 40], "Give one with 1 to 256"),
        ([SENTENCE, "--layer", "2"], "no layer 2"),
        ([SENTENCE, "--focus", "lamb"], "Did you mean lamp?"),
    ],
)
def test_mistakes_get_a_remedy(trained, arguments, message):
    assert message in trained.fails(["attention", *arguments])
