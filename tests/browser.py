"""Headless Chromium. To use it: `from tests.browser import browser  # noqa: F401`."""

import shutil

import pytest

_LOOPBACK_ONLY = "MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1, EXCLUDE 127.0.0.2"


@pytest.fixture(scope="module")
def browser():
    """The Chromium on PATH, or else Playwright's own. It can reach only this machine."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        names = ("chromium", "chromium-browser", playwright.chromium.executable_path)
        program = next(filter(None, map(shutil.which, names)), None)
        if program is None:
            pytest.skip("no Chromium: put one on PATH, or run `playwright install chromium`")
        chromium = playwright.chromium.launch(
            executable_path=program,
            args=[f"--host-resolver-rules={_LOOPBACK_ONLY}", "--no-proxy-server"],
        )
        yield chromium
        chromium.close()


def logged_in_page(browser, link, account, **context_options):
    """A new browser profile that has followed a Label Studio link through the login form."""
    context = browser.new_context(viewport={"width": 1440, "height": 900}, **context_options)
    context.set_default_timeout(60_000)
    page = context.new_page()
    page.goto(link)
    page.fill("input[name=email]", account.email)
    page.fill("input[name=password]", account.password)
    page.click("#login-form button[type=submit]")
    page.wait_for_url(lambda url: "/user/login" not in url)
    return page
