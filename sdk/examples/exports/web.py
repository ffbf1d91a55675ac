"""A site where a form starts an export, and its page shows the progress and then the file.

Start `tasks.py` as it says, and then `python web.py [PORT]`. This is plain WSGI, so a pre-forking
server can run it too: `gunicorn --preload --workers 4 web:site`.
"""

import re
import sys
from collections.abc import Callable
from html import escape
from typing import Any
from urllib.parse import parse_qsl
from wsgiref.simple_server import make_server

import felix_fila

Response = tuple[str, dict[str, str], str]

FORM = """<form method="post" action="/exports">
<label>Tenant <input name="tenant" value="acme" required></label>
<label>Year <input name="year" type="number" value="2026" required></label>
<button>Export</button></form>"""

client = felix_fila.Client()


def start(form: dict[str, str]) -> Response:
    # A real site takes the tenant from the session, and shows a job only to the tenant in its key.
    job = client.enqueue("exports", {"year": int(form["year"])}, key=form["tenant"])
    return "303 See Other", {"Location": f"/exports/{job.id}"}, ""


def show(id: str) -> Response:
    job = client.job("exports", id)
    report = job.get()
    body = f"<p>The export for {escape(report.key or '')}: {report.state}</p>"
    if not report.has_ended:
        body += f'<progress value="{report.progress or 0}"></progress>'
        return page(body + '<meta http-equiv="refresh" content="1">')
    text = job.result() if report.state == "succeeded" else report.error or ""
    return page(f'{body}<pre>{escape(text)}</pre><a href="/">Another</a>')


def page(body: str, status: str = "200 OK") -> Response:
    html = f'<!DOCTYPE html><html lang="en"><title>Exports</title><h1>Exports</h1>{body}</html>'
    return status, {"Content-Type": "text/html; charset=utf-8"}, html


def route(request: dict[str, Any]) -> Response:
    method, path = request["REQUEST_METHOD"], request["PATH_INFO"]
    if (method, path) == ("POST", "/exports"):
        length = max(0, min(int(request.get("CONTENT_LENGTH") or 0), 4096))
        return start(dict(parse_qsl(request["wsgi.input"].read(length).decode())))
    if found := re.fullmatch(r"/exports/([\d-]+)", path):
        return show(found[1])
    return page(FORM) if path == "/" else page("No such page.", "404 Not Found")


def site(request: dict[str, Any], respond: Callable[..., object]) -> list[bytes]:
    try:
        status, headers, body = route(request)
    except felix_fila.NotFound as error:
        status, headers, body = page(escape(str(error)), "404 Not Found")
    except (KeyError, ValueError):
        status, headers, body = page("Give a tenant and a year." + FORM, "400 Bad Request")
    except felix_fila.Error as error:
        status, headers, body = page(escape(str(error)), "503 Service Unavailable")
    respond(status, list(headers.items()))
    return [body.encode()]


if __name__ == "__main__":
    with make_server("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000, site) as server:
        print(f"Open http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
