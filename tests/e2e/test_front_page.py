"""The page at /, in a real browser. Those tests need `chromium` on the PATH."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from playwright.sync_api import expect, sync_playwright

from tests.e2e.harness import PATIENCE, entry, traffic
from tests.e2e.steps import measure_texts, scale, step, tensor
from tests.models.basic import Mlp

MARKUP = "<img src=x onerror=alert(1)> it's"
KEY = "k3y-of-the-team-0123456789"


def in_browser(test):
    return pytest.mark.slow(pytest.mark.browser(test))


@pytest.fixture
def visit():
    """It fails the test on a script's error, a breach of the policy, or a request elsewhere."""
    expect.set_options(timeout=1000 * PATIENCE / 4)
    problems = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("pageerror", problems.append)
        page.on(
            "console", lambda line: "Security Policy" in line.text and problems.append(line.text)
        )

        def go(server):
            page.on(
                "request",
                lambda one: one.url.startswith(server.http_url) or problems.append(one.url),
            )
            page.goto(server.http_url)
            return page

        yield go
    assert problems == []


def tab_to(page, locator):
    for _ in range(30):
        page.keyboard.press("Tab")
        if locator.evaluate("one => one === document.activeElement"):
            return
    pytest.fail(f"the keyboard never reaches {locator}")


def pasted_replies(page, folder):
    """What the page's curl and Python print."""
    commands = (
        ["bash", "-c", page.inner_text("#curl")],
        [sys.executable, "-c", page.inner_text("#python")],
    )
    env = os.environ | {"API_KEY": KEY, "no_proxy": "127.0.0.1"}
    return [
        subprocess.check_output(one, env=env, cwd=folder, text=True).strip() for one in commands
    ]


def test_the_page_needs_no_key_and_what_it_shows_does(serve, tmp_path):
    (keys := tmp_path / "keys").write_text(KEY)
    server = serve(scale("once", "private"), server={"api_key_file": str(keys)})
    status, headers, page = server.exchange("/")
    assert (status, headers.get_content_type(), b"private" in page) == (200, "text/html", False)
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    for path in ("/v2/overview", "/v2/models/private/form"):
        assert server.fetch(path)[0] == 401
        assert server.fetch(path, headers={"Authorization": f"Bearer {KEY}"})[0] == 200


@in_browser
def test_a_keyboard_alone_signs_in_and_sends_text_that_stays_text(serve, visit, tmp_path):
    (keys := tmp_path / "keys").write_text(KEY)
    page = visit(
        serve(scale("once", "0"), measure_texts(name=MARKUP), server={"api_key_file": str(keys)})
    )
    expect(page.get_by_text("This server asks for an API key.")).to_be_visible()
    tab_to(page, page.get_by_label("API key"))
    page.keyboard.type("wrong\n")
    expect(page.get_by_text("That key was refused.")).to_be_visible()
    page.keyboard.press("Control+A")
    page.keyboard.type(KEY + "\n")
    expect(page.locator("#details")).to_be_visible()
    tab_to(page, page.get_by_role("button", name=MARKUP))
    page.keyboard.press("Enter")
    expect(page.locator("#signature")).to_contain_text("reversed")
    tab_to(page, page.locator("#text"))
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(text := MARKUP[::-1] + ' "$HOME" \\ é')
    tab_to(page, page.get_by_role("button", name="Send"))
    page.keyboard.press("Enter")
    expect(page.locator("#outcome")).to_contain_text("Status 200, queue")
    assert json.loads(reply := page.inner_text("#reply"))["reversed"] == [text[::-1]]
    assert pasted_replies(page, tmp_path) == [reply.strip()] * 2
    assert (page.locator("img").count(), KEY in page.inner_text("main")) == (0, False)


@in_browser
def test_a_package_shows_its_verdict_and_live_plots_and_takes_json(serve, visit):
    server = serve(entry(Mlp), entry(Mlp, version=2, traffic=0.1))
    page = visit(server)
    expect(page.get_by_role("button", name="version 2, ready, 10% of traffic")).to_be_visible()
    expect(page.locator("#batching")).to_contain_text("requests are merged up to")
    with traffic(lambda: server.model(Mlp, version=1)(torch.ones(3, 500)), callers=1):
        expect(page.locator("#batch b")).to_have_text("3")
        for name in ("rate", "latency"):
            assert float(page.inner_text(f"#{name} b")) > 0
            assert page.get_attribute(f"#{name} path", "d")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#outcome")).to_contain_text("Status 200")
    page.fill("#json", '{"wrong": 1}')
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#reply")).to_contain_text("wrong")


@in_browser
def test_an_idle_model_loads_only_when_asked_and_takes_a_file(serve, visit, tmp_path):
    server = serve(
        step("reverse", {"file": tensor("bytes")}, {"file": tensor("bytes")}, load="on_demand")
    )
    page = visit(server)
    expect(page.get_by_text("It loads at its first request.")).to_be_visible()
    assert server.workers() == []
    page.get_by_role("button", name="Load it").click()
    (file := tmp_path / "my file's.txt").write_text("abc")
    expect(page.locator("#file")).to_be_visible()
    page.set_input_files("#file", file)
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#reply")).to_have_text("cba")
    assert pasted_replies(page, tmp_path) == ["cba"] * 2
