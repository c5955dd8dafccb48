"""Headless Chromium, driven through ChromeDriver's protocol on loopback."""

import json
import os
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]


class Browser:
    def __init__(self, port, options):
        self._port, self._path = port, "/session"
        capabilities = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
        self._path += "/" + self.send("", capabilities={"alwaysMatch": capabilities})["sessionId"]

    def send(self, path, method="POST", **body):
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=120)) as connection:
            connection.request(method, self._path + path, json.dumps(body) if method == "POST" else None)
            answer = connection.getresponse()
            value = json.load(answer)["value"]
        assert answer.status == 200, value
        return value

    def open(self, file, width=1280, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=size)
        self.send("/url", url=file.resolve().as_uri())

    def evaluate(self, expression, *arguments):
        return self.send("/execute/sync", script=f"return {expression}", args=arguments)

    def each(self, selector, expression="node.textContent"):
        return self.evaluate(f"[...document.querySelectorAll(arguments[0])].map(node => {expression})", selector)

    def click(self, selector):
        [element] = self.send("/element", using="css selector", value=selector).values()
        self.send(f"/element/{element}/click")

    def complaints(self):
        """The console's lines, which name anything that the page's policy blocked."""
        return self.send("/se/log", type="browser")


@contextmanager
def chromium(profile):
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    with subprocess.Popen([driver, "--port=0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            port = next(
                found[1] for line in process.stdout if (found := re.search(r"successfully on port (\d+)", line))
            )
            browser = Browser(int(port), {"binary": binary, "args": [*FLAGS, f"--user-data-dir={profile}"]})
            try:
                yield browser
            finally:
                browser.send("", "DELETE")
        finally:
            process.terminate()
