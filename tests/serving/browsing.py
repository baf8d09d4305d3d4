"""These helpers drive the server's page in Chromium."""

from playwright.sync_api import expect


def opened(browser, client, **device):
    page = browser.new_page(**device)
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("console", lambda note: note.type != "error" or page.faults.append(note.text))
    page.on("request", lambda r: r.url.startswith(client.url) or page.faults.append(r.url))
    page.goto(client.url)
    expect(page.get_by_label("Into")).to_have_value("de")
    return page
