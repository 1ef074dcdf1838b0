"""The console in a real Chromium."""

import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from airlock.mcp.tokens import Tokens
from tests.console.shop import MANAGER, started, write_tokens
from tests.support import ROOT, program

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "bash .ci/programs/chromium.sh")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def page(browser):
    """No script may fail, and the content security policy must have nothing to refuse."""
    with browser.new_context(viewport={"width": 1100, "height": 1400}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        yield page
    assert faults == []


def card(page, id):
    return page.locator(f'[id="{id}"]')


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def test_in_the_demo_the_agent_goes_on_once_approved(page):
    with started(sys.executable, ROOT / "examples/console_demo.py") as (demo, link):
        page.goto(link)
        email = page.get_by_role("article", name="send_email")
        expect(email.locator(".suspect")).to_contain_text("Suspect source: read_ticket")
        expect(page.get_by_text("In doubt")).to_be_visible()
        button(email, "Approve").click()
        assert demo.stdout.readline() == "The agent that called send_email goes on: sent\n"
        page.get_by_role("link", name="Activity").click()
        for part in ("Intact", "daily-refunds", "no-staff-records", "track_parcel"):
            expect(page.locator(".trio")).to_contain_text(part)
        page.set_viewport_size({"width": 340, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 340


@pytest.mark.parametrize("width", [1100, 360])
def test_live_updates_disturb_nothing(shop, serve, page, width):
    first, second = shop.ask(201), shop.ask(202)
    page.set_viewport_size({"width": width, "height": 1400})
    page.goto(serve(MANAGER))
    reason, approve = (
        card(page, second).get_by_role("textbox"),
        button(card(page, second), "Approve"),
    )
    reason.press_sequentially("Half a rea")
    place = approve.bounding_box()

    shop.guard.approvals.approve(first, MANAGER)
    third = shop.ask(203)
    expect(card(page, first)).to_contain_text("No longer waiting")
    expect(button(card(page, first), "Approve")).to_be_disabled()
    expect(button(card(page, third), "Approve")).to_be_enabled()
    expect(reason).to_be_focused()
    expect(reason).to_have_value("Half a rea")
    assert approve.bounding_box() == place

    approve.dblclick()
    expect(card(page, second).locator(".pill")).to_have_text("Approved")
    expect(page.get_by_role("status")).to_have_text("1 waiting")
    assert approve.bounding_box() == place and shop.status(third) == "pending"
    assert shop.call("refund", amount=202).result == "refunded 202"
    button(page, "Clear finished").click()
    expect(page.get_by_role("article")).to_have_count(1)


def test_by_keyboard_alone(shop, serve, page):
    id = shop.ask()
    shop.call("pay", invoice="I-1")
    page.goto(serve(MANAGER))

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("Tab", "Enter", "Tab", *"No", "Enter")  # in the field, Enter decides nothing
    press("Tab", "Space")
    expect(card(page, id).locator(".pill")).to_have_text("Rejected")
    assert "Their reason: No" in shop.call("refund", amount=250).fix_hints
    press("Tab", "Tab", *"Paid", "Tab", "Tab", "Enter")
    expect(page.locator(".pill").last).to_have_text("Happened")
    assert shop.call("pay", invoice="I-1").ok


def test_with_a_token_and_without_scripts(shop, serve, browser, tmp_path):
    id = shop.ask()
    file = write_tokens(tmp_path / "tokens.yaml", boss="roles: manager, workspace: acme")
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(serve(Tokens(file)))
        page.get_by_label("Your access token").fill("boss")
        button(page, "Sign in").click()
        button(page, "Approve").click()
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert shop.status(id) == "approved"


def test_an_empty_inbox_fills_with_text_and_says_when_it_is_cut_off(shop, serve, page):
    page.goto(serve(MANAGER))
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    id = shop.call("note", text="<img src=x onerror=alert(1)>\u202e").approval_id
    expect(page.locator("pre")).to_have_text(r'"<img src=x onerror=alert(1)>\u202e"')
    expect(page.get_by_text("Nothing is waiting")).to_be_hidden()
    page.context.set_offline(True)
    button(page, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.locator("#live")).to_have_text("Offline")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_be_empty()
    assert shop.status(id) == "pending"


def test_activity_updates_around_an_open_record_and_a_half_typed_filter(shop, serve, page):
    shop.call("wipe")
    page.goto(serve(MANAGER))
    page.get_by_role("link", name="Activity").click()
    page.locator("summary").click()
    page.get_by_role("searchbox").fill("refu")
    shop.call("refund", amount=5)
    expect(page.locator(".totals dd").first).to_have_text("2")
    expect(page.locator("details pre")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("summary code")).to_have_text(["refund"])
