"""A shop's endpoint on loopback, which verifies with the Standard Webhooks reference library.

It prints its port, and then each request, as lines of JSON. It answers with the statuses given as arguments, in turn,
and after those with 204. It ends when standard input does.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

SECRETS = os.environ["WEBHOOK_SECRETS"].split(",")
statuses = (int(status) for status in sys.argv[1:])


def verifies(secret: str, body: bytes, headers: dict[str, str]) -> bool:
    try:
        Webhook(secret).verify(body, headers)
    except WebhookVerificationError:
        return False
    return True


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        verified = [verifies(secret, body, headers) for secret in SECRETS]
        print(json.dumps({"headers": headers, "body": json.loads(body), "verified": verified}), flush=True)
        self.send_response(next(statuses, 204))
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Each request is on standard output already."""


class Server(HTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Endpoint)
    print(json.dumps({"port": server.server_port}), flush=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()
