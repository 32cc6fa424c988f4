"""Uses the viewer in headless Chromium. Arguments: Chromium, the URL, an HTML report, the planted markup."""

import re
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

CHROMIUM, URL, REPORT, MARKUP = sys.argv[1:]
PATIENCE_MS = 120_000
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def background(page: Page) -> str:
    return str(page.evaluate("getComputedStyle(document.body).backgroundColor"))


def press(page: Page, *keys: str) -> None:
    page.wait_for_load_state()
    for key in keys:
        page.keyboard.press(key)


def markup_stays_text(page: Page) -> None:
    paths = ["/", "/passk", "/tasks", "/cost", "/episodes", "/branches", "/compare?id=one&id=two", "/episodes/one"]
    for url in [Path(REPORT).as_uri(), *(URL + path for path in paths)]:
        page.goto(url)
        assert MARKUP in page.inner_text("main"), url
        assert page.locator(".injected").count() == 0 and page.evaluate("window.injected") is None, url
        assert background(page) == "rgb(246, 247, 249)", f"{url} has no style"
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{url} is too wide"
    assert "\n" + MARKUP + r"\x1b[2J\u202e" in page.locator("pre").all_text_contents()
    for heading in ["Grader", "File changes", "Egress"]:
        assert MARKUP in page.locator("section", has=page.get_by_role("heading", name=heading)).inner_text()


def keys_reach_everything(page: Page) -> None:
    page.goto(URL)
    press(page, "3")
    page.wait_for_url("**/tasks")
    press(page, "j", "j", "ArrowDown", "ArrowRight", "Enter")
    page.wait_for_url(re.compile(r"policy=a&run=run&task=task%2F1$"))
    press(page, "j", "Shift+Tab", "Space", "j", "Shift+Tab", "Space", "Tab", "Tab", "Enter")
    page.wait_for_url("**/compare?id=a-1-1&id=a-1-0")
    expect(page.get_by_text("Step 0 is the same in both")).to_be_visible()
    press(page, "5")
    page.wait_for_url("**/episodes")
    press(page, "]")
    expect(page.locator(".pager")).to_contain_text("51–62 of 62")
    press(page, "/", *"task/14", "Enter")
    expect(page.locator(".pager")).to_contain_text("1–4 of 4")
    press(page, "j", "j", "k", "Enter")
    page.wait_for_url("**/episodes/b-14-1")


def themes_follow_the_system_and_the_key(page: Page) -> None:
    light = background(page)
    page.emulate_media(color_scheme="dark")
    assert background(page) != light
    press(page, "t")
    page.reload()
    assert background(page) == light


def pages_are_live(page: Page) -> None:
    page.goto(URL)
    press(page, "j")
    page.evaluate("window.sameDocument = true")
    assert page.request.post(URL + "/record").ok
    expect(page.locator("table")).to_contain_text("newcomer")
    assert page.evaluate("window.sameDocument")
    expect(page.locator(":focus")).to_have_text("b")


def main() -> None:
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        page.set_default_timeout(PATIENCE_MS)
        complaints: list[str] = []
        requested: list[str] = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("request", lambda request: requested.append(request.url))
        markup_stays_text(page)
        keys_reach_everything(page)
        themes_follow_the_system_and_the_key(page)
        pages_are_live(page)
        assert not complaints, complaints
        assert [url for url in requested if not url.startswith(URL)] == [Path(REPORT).as_uri()]


main()
