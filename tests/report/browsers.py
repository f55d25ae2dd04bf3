"""A tab of Chromium and one of Firefox, with the same few methods. Neither can resolve a host."""

import base64
import json
import subprocess
from contextlib import contextmanager

import pytest

_CONTROL = "\ue009"


class Chromium:
    def __init__(self, page):
        self._page, self.messages, self.requests = page, [], []
        page.on("console", lambda message: self.messages.append(message.text))
        page.on("pageerror", lambda error: self.messages.append(error))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, path):
        self._page.goto(path.as_uri())

    def resize(self, width):
        self._page.set_viewport_size({"width": width, "height": 900})

    def evaluate(self, expression):
        return self._page.evaluate(expression)

    def point(self, x, y, click=False):
        (self._page.mouse.click if click else self._page.mouse.move)(x, y)

    def drag(self, start, end):
        self._page.mouse.move(*start)
        self._page.mouse.down()
        self._page.mouse.move(*end, steps=2)
        self._page.mouse.up()

    def type(self, text):
        self._page.keyboard.type(text)

    def print(self):
        return self._page.pdf(format="A4")

    def paste(self):
        self._page.keyboard.press("ControlOrMeta+v")


class Firefox:
    """Speaks WebDriver BiDi, since Playwright needs commands that Debian's Firefox lacks."""

    def __init__(self, socket):
        self._socket, self.messages, self.requests = socket, [], []
        self._send("session.new", capabilities={})
        self._tab = self._send("browsingContext.create", type="tab")["context"]
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self._send("session.subscribe", events=events, contexts=[self._tab])

    def open(self, path):
        self._send(
            "browsingContext.navigate", context=self._tab, url=path.as_uri(), wait="complete"
        )

    def resize(self, width):
        size = {"width": width, "height": 900}
        self._send("browsingContext.setViewport", context=self._tab, viewport=size)

    def evaluate(self, expression):
        code, target = f"Promise.all([{expression}]).then(JSON.stringify)", {"context": self._tab}
        answer = self._send("script.evaluate", expression=code, target=target, awaitPromise=True)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])[0]

    def point(self, x, y, click=False):
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", "x": x, "y": y}, *presses * click])

    def drag(self, start, end):
        moves = [{"type": "pointerMove", "x": x, "y": y} for x, y in (start, end)]
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self._act("pointer", [moves[0], down, moves[1], up])

    def type(self, text):
        self._act("key", [{"type": k, "value": key} for key in text for k in ("keyDown", "keyUp")])

    def print(self):
        return base64.b64decode(self._send("browsingContext.print", context=self._tab)["data"])

    def paste(self):
        keys = [("keyDown", _CONTROL), ("keyDown", "v"), ("keyUp", "v"), ("keyUp", _CONTROL)]
        self._act("key", [{"type": kind, "value": key} for kind, key in keys])

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send("input.performActions", context=self._tab, actions=[source])

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(60)))["type"] == "event":
            if "request" in (event := message["params"]):
                self.requests.append(event["request"]["url"])
            else:
                self.messages.append(event["text"])
        assert message["type"] == "success", message
        return message["result"]


@contextmanager
def chromium(program, _folder):
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=offline)
        yield Chromium(browser.new_page(offline=True))


@contextmanager
def firefox(program, folder):
    connect = pytest.importorskip("websockets.sync.client").connect
    offline = 'user_pref("network.dns.disabled", true);\nuser_pref("network.proxy.type", 0);\n'
    (folder / "user.js").write_text(offline)
    command = [program, "--headless", "--profile", folder, "--remote-debugging-port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stderr if "BiDi listening" in line).split()[-1]
            with connect(f"{address}/session", proxy=None, max_size=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()
