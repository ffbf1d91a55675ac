"""A backend that lets a page follow its user's job: it signs tokens, and publishes progress.

    export FELIX_AUTH_TOKEN_SECRET=$(openssl rand -hex 32)
    FELIX_AUTH_ENABLED=true FELIX_HTTP_BIND=127.0.0.1:5080 FELIX_NATS_BIND=127.0.0.1:4222 \\
      FELIX_HTTP_ALLOWED_ORIGINS=http://127.0.0.1:8000 felix serve &
    python3 sdk/examples/progress/backend.py

Then open http://127.0.0.1:8000. It needs only Python's standard library.
"""

import base64
import hmac
import json
import os
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

# A real backend knows the user from the session.
USER = "42"
STEPS = 100
FILES = {"/": ("index.html", "text/html"), "/page.js": ("page.js", "text/javascript")}


class Backend(ThreadingHTTPServer):
    felix = "http://127.0.0.1:5080"
    # Seconds. Short, so that one job outlasts several tokens.
    token_ttl = 10

    def __init__(self, port: int, secret: str) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.secret = secret
        self.url = f"http://127.0.0.1:{self.server_port}"

    def sign(self, subject: str, grant: str, ttl: int) -> str:
        """A JWT, as any library would make it. Felix is not asked."""
        claims = {"aud": "felix", "sub": subject, "exp": time.time() + ttl, "grants": [grant]}
        parts = [{"alg": "HS256", "typ": "JWT"}, claims]
        signed = ".".join(encode(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{encode(hmac.digest(self.secret.encode(), signed.encode(), 'sha256'))}"

    def report(self, user: str, job: str, step: int) -> None:
        stream = f"user.{user}.progress"
        body = json.dumps({"job": job, "step": step, "steps": STEPS}).encode()
        headers = {"Authorization": f"Bearer {self.sign('backend', f'publish:{stream}', 60)}"}
        urlopen(Request(f"{self.felix}/v1/streams/{stream}", body, headers), timeout=60).close()

    def work(self, user: str, job: str) -> None:
        for step in range(1, STEPS + 1):
            time.sleep(0.3)
            self.report(user, job, step)


class Handler(BaseHTTPRequestHandler):
    server: Backend

    def do_GET(self) -> None:
        if not (file := FILES.get(self.path.partition("?")[0])):
            return self.send_error(404)
        self.answer(file[1], Path(__file__).with_name(file[0]).read_bytes())

    def do_POST(self) -> None:
        backend = self.server
        if self.path == "/token":
            ttl = backend.token_ttl
            token = backend.sign(USER, f"subscribe:user.{USER}.>", ttl)
            result = {"token": token, "ttl": ttl, "user": USER, "felix": backend.felix}
        elif self.path == "/jobs":
            job = secrets.token_hex(4)
            threading.Thread(target=backend.work, args=(USER, job), daemon=True).start()
            result = {"job": job}
        else:
            return self.send_error(404)
        self.answer("application/json", json.dumps(result).encode())

    def answer(self, kind: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.end_headers()
        self.wfile.write(body)


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


if __name__ == "__main__":
    with Backend(8000, os.environ["FELIX_AUTH_TOKEN_SECRET"]) as backend:
        print(f"Open {backend.url}")
        backend.serve_forever()
