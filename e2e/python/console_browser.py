"""Uses the console of an empty sandbox shop in a real browser, as an operator would.

Usage: KASIR_ADMIN_KEY=KEY console_browser.py URL CHROMIUM
"""

import os
import re
import sys

from playwright.sync_api import Page, ViewportSize, expect, sync_playwright

PATIENCE_MS = 90_000
DESKTOP: ViewportSize = {"width": 1280, "height": 800}
PHONE: ViewportSize = {"width": 360, "height": 640}
MARKUP = "<img src=x onerror=alert(1)>"


def log_in(page: Page, url: str) -> None:
    page.goto(f"{url}/console/shop")
    page.get_by_label("Admin key").fill(os.environ["KASIR_ADMIN_KEY"])
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_role("heading", name="Sandbox shop")).to_be_visible()
    [cookie] = page.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Strict"), cookie


def buy(page: Page, fate: str) -> None:
    page.get_by_role("link", name="Shop", exact=True).click()
    page.get_by_role("radio", name=re.compile(f"^{fate}")).check()
    page.get_by_role("button", name="Place the order").click()


def expect_mark(page: Page, label: str) -> None:
    """Nothing here reloads the page: it must follow the order by itself."""
    expect(page.locator(".lanes .label", has_text=label).first).to_be_visible()


def each_fate_is_shown_as_it_happens(page: Page) -> None:
    page.get_by_role("button", name="Stock some groceries").click()
    for fate, label in [("Paid", "committed"), ("Declined", "released"), ("Lost reply", "succeeded")]:
        buy(page, fate)
        expect_mark(page, label)
    buy(page, "QRIS")
    expect_mark(page, "awaited")
    page.get_by_role("button", name="Pay the code").click()
    expect(page.locator(".verdict")).to_contain_text(re.compile("Paid .* Every service has answered"))


def a_double_click_refunds_once(page: Page) -> str:
    buy(page, "Paid")
    page.get_by_role("link", name="Refund…").click()
    page.get_by_label("Amount").fill("1000")
    page.get_by_label("Reason").fill(MARKUP)
    page.get_by_role("button", name="Refund this order").dblclick()
    expect_mark(page, "refunded")
    expect(page.get_by_text(MARKUP)).to_have_count(1)
    return page.url


def the_overview_reloads_in_place_until_paused(page: Page) -> None:
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("heading", name="Consumer lag")).to_be_visible()
    page.evaluate("scrollTo(0, 300)")
    with page.expect_event("load"):
        pass
    page.wait_for_function("() => scrollY === 300")
    with page.expect_response(re.compile("paused=1")) as paused:
        page.get_by_role("link", name="Live").click()
    assert "refresh" not in paused.value.headers


def every_page_fits_a_phone(page: Page, url: str, order: str) -> None:
    paths = ["", "/orders", "/parked", "/stock", "/stock/shelf?hub=main&product=milk-1l", "/shop"]
    for address in [f"{url}/console{path}" for path in paths] + [f"{order}/cancel", order]:
        page.goto(address + ("&" if "?" in address else "?") + "paused=1")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], address
    expect(page.locator(".track").first).to_be_visible()


def main(url: str, chromium: str) -> None:
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(viewport=DESKTOP)
        page.set_default_timeout(PATIENCE_MS)
        # The browser reports here whatever the content security policy blocks, and any file that is missing.
        errors: list[str] = []
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)

        log_in(page, url)
        each_fate_is_shown_as_it_happens(page)
        order = a_double_click_refunds_once(page)
        page.set_viewport_size(PHONE)
        the_overview_reloads_in_place_until_paused(page)
        every_page_fits_a_phone(page, url, order)
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Admin key")).to_be_visible()
        assert page.context.cookies() == []
        assert errors == [], errors


if __name__ == "__main__":
    main(*sys.argv[1:])
