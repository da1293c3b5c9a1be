import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed, so the labelling page was not tested")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        instance = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield instance
        instance.close()


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()
