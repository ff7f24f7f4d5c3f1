"""The pages, in Chromium."""

import shutil

import pytest

from hf_ner import Schema, Span
from tests.serving.servers import serving

pytestmark = pytest.mark.heavy

MARKUP = '<img src=x onerror="document.title=1"></div><script>document.title=1</script> &amp;'
TEXT = f"😀 {MARKUP}\nAt 𠮷田大学 I had pain in my knee and <b>hip</b>."


class Fixed:
    """A nested and a discontinuous entity, after characters that JavaScript counts twice. One type is markup."""

    schema = Schema(["ORG", "LOC", "<i>ADR</i>"], overlap="crossing")

    def tag(self, documents, options):
        def at(word):
            return TEXT.index(word), TEXT.index(word) + len(word)

        broken = Span(0, 0, "<i>ADR</i>", 0.7).over([at("pain"), at("<b>hip</b>")])
        spans = [Span(*at("𠮷田大学"), "ORG", 0.9), Span(*at("𠮷田"), "LOC", 0.8), broken]
        return (spans if document.text == TEXT else [] for document in documents)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Put chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """It must run without a script error, and ask only the server for anything."""
    with browser.new_page() as page:
        page.set_default_timeout(120_000)
        problems = []

        def allow_only_local(route):
            if route.request.url.startswith("http://127.0.0.1:"):
                return route.continue_()
            problems.append(route.request.url)
            route.abort()

        page.route("**/*", allow_only_local)
        page.on("pageerror", lambda error: problems.append(error))
        yield page
        assert not problems


def submit(page, status):
    page.get_by_role("button").click()
    page.get_by_role("status").filter(has_text=status).wait_for()


def test_the_page_marks_entities_and_markup_stays_text(page):
    with serving(Fixed(), token="secret", max_body_bytes=500) as server:
        page.goto(server.url)
        page.locator("textarea").fill(TEXT)
        submit(page, "needs its token")
        page.get_by_label("Token").fill("secret")
        submit(page, "3 entities")
        marks = ["𠮷田LOC大学ORG", "𠮷田LOC", "pain<i>ADR</i> #1", "<b>hip</b><i>ADR</i> #1"]
        assert page.locator("mark").all_text_contents() == marks
        assert page.locator("mark mark").all_text_contents() == ["𠮷田LOC"]
        assert page.locator(".ner-text").text_content().startswith(f"😀 {MARKUP}\nAt ")
        cells = page.locator("tbody tr:last-child td").all_text_contents()
        assert cells == ["pain <b>hip</b>", "<i>ADR</i>", str(TEXT.index("pain")), str(len(TEXT) - 1), "0.700"]
        assert (page.locator("img, b, i, #marked script").count(), page.title()) == (0, "hf-ner")

        page.locator("textarea").fill("x" * 500)
        submit(page, "over the limit of 500 bytes")
        assert page.locator("mark").count() == 0


def test_the_api_page_sends_its_example(page, names):
    with serving(names) as server:
        page.goto(server.url)
        page.get_by_role("link", name="API").click()
        page.locator(".opblock-post").first.click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        assert '"word": "Lovelace"' in page.locator(".live-responses-table .highlight-code").text_content()
