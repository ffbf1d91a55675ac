"""The system's nginx in front of a broker, set up no further than it has to be."""

import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from .wait import wait_for

CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{secure} ssl http2;
        listen 127.0.0.1:{plain};
        ssl_certificate proxy.crt; ssl_certificate_key proxy.key;
        location / {{ proxy_pass {upstream}; }}
    }}
}}
"""
CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=proxy"
    " -keyout proxy.key -out proxy.crt"
)


class Nginx:
    """It rewrites `Host`, as it does by default. The browser knows it as `proxy.test`."""

    def __init__(self, directory: Path, upstream: str) -> None:
        program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
        if not program:
            raise FileNotFoundError("install the nginx package")
        with socket.create_server(("127.0.0.1", 0)) as one:
            plain = one.getsockname()[1]
            with socket.create_server(("127.0.0.1", 0)) as other:
                secure = other.getsockname()[1]
        self.https, self.http = f"https://proxy.test:{secure}", f"http://proxy.test:{plain}"
        subprocess.run(CERTIFICATE.split(), cwd=directory, capture_output=True, check=True)
        text = CONFIGURATION.format(secure=secure, plain=plain, upstream=upstream)
        (directory / "nginx.conf").write_text(text)
        flags = ["-p", str(directory), "-c", "nginx.conf", "-e", "error.log"]
        self._process = subprocess.Popen([program, *flags], stdin=subprocess.DEVNULL)
        wait_for(lambda: _listens(plain), "nginx to listen")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
