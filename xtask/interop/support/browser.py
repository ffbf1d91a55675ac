"""The system's Chromium, which can reach nothing but loopback."""

import os
import shutil

from playwright.sync_api import Browser, Playwright

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP proxy.test 127.0.0.1, MAP rebound.example 127.0.0.1,"
    " MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def launch_chromium(playwright: Playwright) -> Browser:
    program = os.environ.get("INTEROP_CHROMIUM") or shutil.which("chromium")
    if not program:
        raise FileNotFoundError("install the chromium package, or set INTEROP_CHROMIUM")
    return playwright.chromium.launch(executable_path=program, args=FLAGS)
