import signal
import sys

from tests.faults.deployment import Deployment
from tests.support.model_server import answer, call, http_error
from tests.support.services import Process, wait_until


def chat(host, *arguments, typed=""):
    command = ["agora", "chat", "--user", "7", "--tenant", "a", *arguments]
    return host.app.test_cli_runner().invoke(args=command, input=typed)


def test_one_message_puts_only_the_answer_on_stdout_and_its_thread_can_go_on(live, model):
    model.script(["Olá, 世界.", "Again."])
    result = chat(live, "Hi")
    assert (result.exit_code, result.stdout) == (0, "Olá, 世界.\n")
    thread_id = result.stderr.split()[-1]
    chat(live, "--thread", thread_id, "More")
    assert len(live.user().messages(thread_id)) == 4


def test_a_conversation_asks_before_each_action(live, model):
    ran = live.add_refund()
    refunds = [call("refund", number=number, amount=40) for number in (1, 2, 3)]
    model.script([refunds[0], "Refunded.", refunds[1], "Left alone.", refunds[2]])
    result = chat(live, typed="First\ny\n\nSecond\nn\nThird\n\n")
    assert ran == [(1, 40)]
    assert result.stdout.split() == ["Refunded.", "Left", "alone."]
    assert 'refund {"number": 1, "amount": "40"}' in result.stderr
    statuses = [row["status"] for row in live.rows("approvals")]
    assert statuses == ["succeeded", "rejected", "pending"]


def test_the_user_is_not_asked_about_what_only_finance_may_approve(live, model):
    ran = live.add_refund(approver="finance", mode="blocking")
    model.script([call("refund", number=7, amount=40)])
    result = chat(live, "Refund me", typed="y\n")
    assert (ran, result.exit_code) == ([], 0)
    assert 'waits for "finance"' in result.stderr


def test_a_question_is_asked_again_until_its_answer_is_valid(make_host, model):
    questions = [{"id": "size", "prompt": "Which size?", "type": "select", "options": ["S", "M"]}]
    model.script([call("ask", questions=questions), "Noted."])
    result = chat(make_host(ask=True), "Order", typed="XL\nM\n")
    assert (result.stderr.count("Which size? (S, M)"), result.stdout.strip()) == (2, "Noted.")
    assert '"size":"M"' in model.requests[-1].results[0]


def test_the_model_cannot_send_the_terminal_escape_sequences(live, model):
    model.script(["Safe\x1b]0;title\x07\r\x9b2J\u202e text"])
    assert chat(live, "Hi").stdout == "Safe\ufffd]0;title\ufffd\ufffd\ufffd2J\ufffd text\n"


def test_a_failure_a_refusal_and_an_unknown_user_each_exit_with_1(live, model):
    model.script([http_error(401)])
    results = [chat(live, "Hi"), chat(live, "--agent", "nobody", "Hi"), chat(live, "--user", "99")]
    assert [(result.exit_code, result.stdout) for result in results] == [(1, "")] * 3
    assert "no such agent" in results[1].stderr
    assert "no active user '99'" in results[2].stderr


def test_an_answer_that_was_cut_off_says_so(live, model):
    model.script([answer("Half", stop="max_tokens")])
    result = chat(live, "Hi")
    assert (result.exit_code, result.stdout.strip()) == (0, "Half")
    assert "cut off at its length limit" in result.stderr


def test_ctrl_c_cancels_the_run(model, tmp_path, sqlite_url):
    model.script([answer("Half an answer " * 2000, gap=0.05)])
    with Deployment(tmp_path, model, sqlite_url) as shop:
        command = [sys.executable, "-m", "flask", "agora", "chat", "--user", "customer", "Hi"]
        terminal = shop.add(Process(command, env=shop.env()))
        wait_until(lambda: "Half" in terminal.log, 60)
        terminal.signal(signal.SIGINT)
        assert terminal.wait(30) == 0
        assert "The run is cancelled." in terminal.log


def test_a_name_in_place_of_an_id_is_one_line(host):
    host.agora._declarations.callback["actor_loader"] = lambda id, tenant: int(id)
    result = host.app.test_cli_runner().invoke(args="agora chat --user customer Hi")
    [line] = result.stderr.splitlines()
    assert line.startswith("Error: --user takes a user's id, and 'customer' was refused")
