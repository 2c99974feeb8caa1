"""A console served from a thread of the test's process, and a plain client for it."""

import asyncio
import json
import re
import threading
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass
from html.parser import HTMLParser
from http.client import HTTPConnection
from urllib.parse import urlencode

from tests.support.waiting import PATIENCE, eventually
from toolfleet.admin import Connections
from toolfleet.admin.tokens import Tokens, add_token, make_token
from toolfleet.console import console_app
from toolfleet.settings import Settings
from toolfleet.telemetry.http import serving
from toolfleet.web.access import allowed_hosts

APP = "tests.console.app:tools"


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(re.sub("<style>[^<]*</style>", "", html, count=1))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, tag, attribute, prefix=""):
        found = (attributes.get(attribute) for name, attributes in self.tags if name == tag)
        return [value for value in found if value and value.startswith(prefix)]


@dataclass
class Answer:
    status: int
    headers: object
    body: str

    @property
    def page(self):
        return Document(self.body)

    @property
    def text(self):
        return " ".join(self.page.text.split())

    @property
    def json(self):
        return json.loads(self.body)


class Person:
    def __init__(self, address, secret=""):
        self.address, self.secret, self.cookie, self.form_key = address, secret, "", ""

    def send(self, method, target, body=None, **headers):
        headers = {"cookie": self.cookie} | {name.replace("_", "-"): value for name, value in headers.items()}
        with closing(HTTPConnection(self.address, timeout=PATIENCE)) as connection:
            connection.request(method, target, body, {name: value for name, value in headers.items() if value})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())

    def get(self, path, **query):
        return self.send("GET", link(path, **query))

    def post(self, target, fields, **headers):
        return self.send("POST", target, urlencode({"form_key": self.form_key} | fields, doseq=True), **headers)

    def follow(self, answer):
        """The page that a form leads to, once it has stopped reloading for a count or a run."""
        assert answer.status == 303, answer.text

        def at_rest():
            page = self.send("GET", answer.headers["location"])
            return "stop" not in page.page.values("button", "value") and page

        return eventually(at_rest, "the action to come to rest")

    def confirm(self, answer, **fields):
        (action,) = self.follow(answer).page.values("form", "action", "/action")
        return self.follow(self.post(action, {"action": "start"} | fields))

    def api(self, path, body=None, **query):
        method, text = (
            ("GET", None) if body is None else ("POST", body if isinstance(body, bytes) else json.dumps(body))
        )
        return self.send(
            method, link(f"/api/v1{path}", **query), text, authorization=f"Bearer {self.secret}", cookie=""
        )

    def submit(self, target, fields=None, **headers):
        """Post a form, and get the page that it leads to."""
        answer = self.post(target, fields or {}, **headers)
        assert answer.status == 303, answer.text
        return self.send("GET", answer.headers["location"])

    def sign_in(self):
        self.cookie = self.post("/sign-in", {"token": self.secret}).headers["set-cookie"].partition(";")[0]
        self.form_key = self.get("/call").page.values("input", "value")[0]
        return self


def link(path, **query):
    return f"{path}?{urlencode(query)}" if query else path


@dataclass
class Console:
    address: str
    file: object

    def token(self, role, *tenants):
        name = f"{role}-{len(Tokens(self.file).all())}"
        secret, token = make_token(name, role, list(tenants) or None)
        add_token(self.file, token)
        person = Person(self.address, secret)
        person.name = name
        return person

    def person(self, role, *tenants):
        return self.token(role, *tenants).sign_in()


@contextmanager
def running(file, hosts=(), **settings):
    file.touch()
    ready, stopping = Future(), threading.Event()

    async def serve():
        async with Connections(Settings(**settings)) as connections:
            app = console_app(connections, Tokens(file), allowed_hosts("127.0.0.1", hosts))
            async with serving(app, "127.0.0.1:0") as address:
                ready.set_result(address)
                await asyncio.to_thread(stopping.wait)

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        yield Console(ready.result(PATIENCE), file)
    finally:
        stopping.set()
        thread.join()
