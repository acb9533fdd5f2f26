"""`onEnd`: a command or a webhook when a run ends."""

import http.server
import json
import threading

import pytest

from tests.yard import ID


@pytest.fixture
def receiver(monkeypatch):
    """Answers with the codes in `codes`, and then with 200."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(server.codes.pop(0) if server.codes else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.posts, server.codes, server.url = [], [], f"http://127.0.0.1:{server.server_port}/hooks/s3cret"
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_both_get_the_outcome_and_the_url_stays_secret(yard, receiver):
    receiver.codes = [503]
    command = 'cat > news.json; echo "$TRIALYARD_END_ID $TRIALYARD_END_STATE" > words'
    yard.write(["", "fail", ""], onEnd={"command": command, "webhook": receiver.url})
    output = yard.run()
    news = json.loads((yard.project / "news.json").read_text())
    assert (news["state"], news["trials"], news["best"]["value"]) == ("done", {"succeeded": 2, "failed": 1}, 3)
    assert "Best default: 3" in news["text"]
    assert (yard.project / "words").read_text() == "exp done\n"
    assert receiver.posts == [("/hooks/s3cret", news)] * 2
    stored = b"".join(path.read_bytes() for path in yard.folder.rglob("*") if path.is_file())
    assert b"s3cret" not in stored + (output.out + output.err + yard.cli("validate", "exp.yml").out).encode()


def test_a_hook_that_fails_is_reported_and_changes_nothing(yard, receiver):
    receiver.codes = [302]
    yard.write([""], onEnd={"command": "exit 7", "webhook": receiver.url})
    said = yard.run().err
    assert "onEnd.command failed: it exited with 7" in said
    assert "onEnd.webhook failed: its server answered 302" in said and "s3cret" not in said
    said = yard.cli("resume", ID, "--set", "onEnd={command: sleep 600, timeLimit: 0.2, webhook: null}").err
    assert "Raise onEnd.timeLimit" in said


def test_a_failed_run_tells_too(yard, receiver):
    yard.write(["fail"], onEnd={"webhook": receiver.url})
    yard.run(code=1)
    [(_, news)] = receiver.posts
    assert (news["state"], news["best"]) == ("failed", None)


@pytest.mark.parametrize("hook", [{"webhook": "file:///s3cret"}, {"webhook": "s3cret"}, {"timeLimit": 5}])
def test_a_bad_hook_is_refused_before_the_run(yard, hook):
    yard.write([""], onEnd=hook)
    said = yard.run(code=2).err
    assert "exp.yml" in said and "onEnd" in said and "s3cret" not in said
    assert not yard.folder.exists()
