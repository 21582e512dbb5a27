"""Headless Chromium. To use it: `from tests.browser import browser  # noqa: F401`."""

import shutil

import pytest

from tests.waiting import PATIENCE_S

_LOOPBACK_ONLY = "MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1, EXCLUDE 127.0.0.2"
_PATIENCE_MS = 1000 * PATIENCE_S

# The editor ignores keys while it submits, and fits the picture again once the panels are folded.
_IS_SETTLED = """() => {
  const image = window.Htx?.annotationStore.selected?.objects[0];
  return image?.isReady && !Htx.isLoading && !Htx.isSubmitting && localStorage.lapdataFolded
    && image.containerWidth === image.containerRef?.offsetWidth
    && image.stageRef?.width() === image.containerWidth;
}"""


@pytest.fixture(scope="module")
def browser():
    """The Chromium on PATH, or else Playwright's own. It can reach only this machine."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        names = ("chromium", "chromium-browser", playwright.chromium.executable_path)
        program = next(filter(None, map(shutil.which, names)), None)
        if program is None:
            pytest.skip("no Chromium: put one on PATH, or run `playwright install chromium`")
        chromium = playwright.chromium.launch(
            executable_path=program,
            args=[f"--host-resolver-rules={_LOOPBACK_ONLY}", "--no-proxy-server"],
            timeout=_PATIENCE_MS,
        )
        yield chromium
        chromium.close()


def new_page(browser, **context_options):
    """In a new browser profile."""
    context = browser.new_context(viewport={"width": 1440, "height": 900}, **context_options)
    context.set_default_timeout(_PATIENCE_MS)
    return context.new_page()


def logged_in_page(browser, link, account, **context_options):
    """A new browser profile that has followed a Label Studio link through the login form."""
    page = new_page(browser, **context_options)
    page.goto(link)
    page.fill("input[name=email]", account.email)
    page.fill("input[name=password]", account.password)
    page.click("#login-form button[type=submit]")
    page.wait_for_url(lambda url: "/user/login" not in url)
    return page


def wait_for_paint(page):
    """The mouse finds a shape of the editor only once that has been painted."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def wait_for_editor(page):
    """Until it takes keys and clicks."""
    page.wait_for_function(_IS_SETTLED)
    wait_for_paint(page)
