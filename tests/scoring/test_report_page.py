import pytest

import nmt
from nmt.scoring.report_page import short_names
from tests.browser import PHONE, opened, overflows_sideways
from tests.helpers import demo_lines, write_lines


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["/a/b/test.de"], ["test.de"]),
        (["out/base.de", "other/big.de"], ["base.de", "big.de"]),
        (["/w/runs/a/translations/test.de", "/w/runs/b/translations/test.de"], ["a", "b"]),
        (["test.de", "new/test.de"], ["test.de", "new/test.de"]),
        (["a/b/x", "b/a/x"], ["a/b/x", "b/a/x"]),
    ],
)
def test_short_names_tell_the_systems_apart(paths, expected):
    assert short_names(paths) == expected


@pytest.mark.slow
def test_the_report_in_a_browser(tmp_path):
    source, reference = demo_lines("test.en")[:60], demo_lines("test.de")[:60]
    paths = [tmp_path / "runs" / name / "translations/test.de" for name in ("base", "big")]
    write_lines(paths[0], [*reference[:41], "Nichts.", *reference[42:]])
    write_lines(paths[1], [line.replace("die", "das") for line in reference])
    nmt.compare(paths, reference, source=source, report=tmp_path / "report.html")

    with opened(tmp_path / "report.html") as page:
        from playwright.sync_api import expect

        order, first = page.get_by_label("Order"), page.locator("section h3").first
        page.evaluate("scrollTo(0, document.querySelector('main').offsetTop + 500)")
        on_top = """menu => {
            const box = menu.getBoundingClientRect();
            return document.elementFromPoint(box.x + 9, box.y + 9) === menu;
        }"""
        assert all(menu.evaluate(on_top) for menu in page.locator("select").all())
        order.select_option("gain")
        expect(first).to_have_text("42")
        expect(first).to_be_in_viewport()

        page.goto("about:blank")
        page.go_back()
        expect(order).to_have_value("gain")
        expect(first).to_have_text("42")

        page.set_viewport_size(PHONE)
        section = page.locator("section").first
        expect(section.locator("th")).to_have_text(["Source", "Reference", "base", "big"])
        assert all(text.bounding_box()["width"] > 300 for text in section.locator("[dir]").all())
        assert page.locator(".scores tr").nth(1).bounding_box()["height"] < 30  # This is one line.
        assert not overflows_sideways(page)
