"""Typing, sending and attaching, and what outlives a page."""

import base64

import pytest
from playwright.sync_api import expect

from tests.features.sample_files import image
from tests.support.host import Host
from tests.support.model_server import answer, call
from tests.web.pages.browsing import PHONE, assert_accessible, button, say


@pytest.fixture
def live(make_host):
    return make_host(**Host.LIVE, ask=True, AGORA_ATTACHMENTS={"max_tokens": 4000})


def text_file(name, content):
    return {"name": name, "mimeType": "text/plain", "buffer": content}


def test_enter_during_a_send_queues_the_message_and_a_failure_gives_it_back(site, live):
    page, held = site.open(), []
    composer = page.get_by_label("Message", exact=True)
    page.route("**/ui/send", lambda route: held.append(route), times=1)
    composer.press_sequentially("One\n\nTwo\nThr")
    held.pop().continue_()
    expect(page.locator(".bubble")).to_have_text(["One", "Two"])
    expect(composer).to_have_value("Thr")
    assert len(live.rows("threads")) == 1

    site.tolerated += ["Failed to load resource", "htmx:"]
    page.route("**/ui/send", lambda route: held.append(route), times=1)
    composer.press_sequentially("ee\n")
    composer.fill("Four")
    composer.press("Enter")
    held.pop().abort()
    expect(composer).to_have_value("Three\nFour")


def test_the_enter_that_confirms_a_word_in_safari_does_not_send(site):
    page = site.open()
    composer = page.get_by_label("Message", exact=True)
    composer.fill("日本")
    key = {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229}
    page.context.new_cdp_session(page).send("Input.dispatchKeyEvent", key)
    say(page, "日本語")
    expect(page.locator(".bubble")).to_have_text(["日本語"])


def test_what_is_typed_outlives_the_page_but_is_not_shown_to_the_next_user(site, model):
    size = {"id": "size", "prompt": "Size", "type": "select", "options": ["S", "Large"]}
    model.script([call("ask", questions=[{"id": "code", "prompt": "Code"}, size])])
    page = site.open()
    composer = page.get_by_label("Message", exact=True)
    say(page, "Order")
    page.get_by_label("Code").fill("0042")
    page.get_by_label("Large").check()
    composer.fill("Half a thought")
    page.get_by_label("Attach files").set_input_files(text_file("note.txt", b"Hello"))
    expect(page.locator("[data-media-id]")).to_have_text("note.txt")
    page.reload()
    expect(page.get_by_label("Code")).to_have_value("0042")
    expect(page.get_by_label("Large")).to_be_checked()
    expect(page.locator("[data-media-id]")).to_have_text("note.txt")

    page.get_by_role("link", name="New chat").click()
    expect(composer).to_have_value("")
    composer.fill("Private")
    page.get_by_role("link", name="Order").click()
    expect(composer).to_have_value("Half a thought")

    site.tolerated.append("401")
    page.context.set_extra_http_headers({})
    page.reload()
    page.context.set_extra_http_headers({"X-User": "customer"})
    page.goto(f"{site.url}/agent/")
    expect(composer).to_have_value("Private")
    page.context.set_extra_http_headers({"X-User": "neighbour"})
    page.reload()
    expect(composer).to_have_value("")
    assert "Private" not in page.evaluate("JSON.stringify(sessionStorage)")


def test_files_come_by_a_real_paste_and_a_real_drop_and_need_no_text(site, model, hold, tmp_path):
    model.script([answer("A red one", hold=hold, after=1), "Read."])
    page = site.open(permissions=["clipboard-read", "clipboard-write"])
    copy = """async png => {
      const bytes = Uint8Array.from(atob(png), c => c.charCodeAt(0));
      const blob = new Blob([bytes], {type: "image/png"});
      await navigator.clipboard.write([new ClipboardItem({"image/png": blob})]);
    }"""
    page.evaluate(copy, base64.b64encode(image()).decode())
    page.get_by_label("Message", exact=True).press("Control+V")
    expect(page.locator("[data-media-id]")).to_have_text("image.png")
    button(page, "Send").click()
    expect(page).to_have_title("image.png")
    hold.wait()
    assert len(model.requests[0].blocks("image")) == 1

    (path := tmp_path / "orders.csv").write_text("order,total\n" + "1001,40\n" * 5000)
    session = page.context.new_cdp_session(page)
    drag = {
        "x": 600,
        "y": 300,
        "data": {"items": [], "files": [str(path)], "dragOperationsMask": 1},
    }
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, **drag})
    expect(page.locator("[data-media-id]")).to_contain_text("only its first part")
    page.set_viewport_size(PHONE["viewport"])
    assert_accessible(page)
    button(page, "Send").click()
    expect(page.locator(".from-user", has_text="Withdraw")).to_contain_text("orders.csv")
    expect(page.locator("#transcript")).to_contain_text("only its first part")
    expect(page.locator(".bubble")).to_have_count(0)
    hold.release()
    expect(page.locator(".answer")).to_have_text(["A red one", "Read."])
    expect(page.locator("#transcript")).to_contain_text("only its first part")


def test_each_bad_file_gets_its_own_message(site):
    site.tolerated.append("Failed to load resource")
    page = site.open()
    files = [text_file("empty.txt", b""), text_file("broken.png", b"no"), text_file("ok.txt", b"a")]
    page.get_by_label("Attach files").set_input_files(files)
    expect(page.locator("#uploads > *")).to_have_text(["ok.txt"])
    expect(page.locator("#toast")).to_contain_text("empty.txt")
    expect(page.locator("#toast")).to_contain_text("broken.png")


def test_the_rename_dialog_shows_its_error_and_forgets_cancelled_text(site, live):
    site.tolerated += ["Failed to load resource", "Error Code 400"]
    page = site.open(f"/?thread={live.user().chat('Returns')['threadId']}")
    button(page, "Rename").click()
    page.get_by_label("Title").fill("   ")
    button(page, "Save").click()
    expect(page.locator("#rename").get_by_role("alert")).to_contain_text("title")
    button(page, "Cancel").click()
    button(page, "Rename").click()
    expect(page.get_by_label("Title")).to_have_value("Returns")
    expect(page.locator("#rename .error")).to_be_hidden()


def test_a_send_before_the_scripts_have_loaded_keeps_the_text_out_of_the_address(site):
    page, held = site.open(), []
    page.route("**/composer.js*", lambda route: held.append(route), times=1)
    page.goto(address := page.url, wait_until="commit")
    composer = page.get_by_label("Message", exact=True)
    composer.fill("My card number")
    button(page, "Send").click()
    held.pop().continue_()
    page.wait_for_load_state()
    assert (page.url, composer.input_value()) == (address, "My card number")
    button(page, "Send").click()
    expect(page.locator(".bubble")).to_have_text(["My card number"])
