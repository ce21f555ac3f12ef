"""localstripe on loopback. Its own command listens on every interface, and shares one file between instances.

It prints its port, and then the fate of each webhook, as lines of JSON. It ends when standard input does.
"""

import json
import logging
import socket
import sys
import threading
from functools import partial

from aiohttp import web
from localstripe import resources, server  # type: ignore[import-untyped]


class JsonLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(json.dumps({"log": record.getMessage()}), flush=True)


if __name__ == "__main__":
    resources.Store.dump_to_disk = lambda _store: None
    listener = socket.create_server(("127.0.0.1", 0))
    print(json.dumps({"port": listener.getsockname()[1]}), flush=True)
    webhook_log = logging.getLogger("aiohttp.access")
    webhook_log.setLevel(logging.INFO)
    webhook_log.addHandler(JsonLines())
    serve = partial(web.run_app, server.app, sock=listener, access_log=None, print=None, handle_signals=False)
    threading.Thread(target=serve, daemon=True).start()
    sys.stdin.read()
