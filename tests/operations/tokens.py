"""Unsigned JWTs for the user `admin`, which Kafka's default OAUTHBEARER handler takes. As a program it prints one."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote_plus


def token(lifetime):
    parts = {"alg": "none"}, {"sub": "admin", "iat": int(time.time()) - 1, "exp": int(time.time()) + lifetime + 1}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def like_msk():
    return token(600), 1000 * (time.time() + 600)


@contextmanager
def endpoint(secret, lifetime, decodes_credentials=True):
    """A token endpoint for the client credentials grant, as RFC 6749 describes it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = self.rfile.read(int(self.headers["Content-Length"]))
            login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
            login = unquote_plus(login) if decodes_credentials else login
            granted = (login, form) == (f"admin:{secret}", b"grant_type=client_credentials&scope=kafka")
            answer = {"access_token": token(lifetime), "token_type": "Bearer", "expires_in": lifetime}
            if granted:
                server.expiries.append(time.time() + lifetime + 1)
            self.send_response(200 if granted else 401)
            self.end_headers()
            self.wfile.write(json.dumps(answer if granted else {"error": "invalid_client"}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/token"
        server.expiries = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


if __name__ == "__main__":
    print(token(600))
