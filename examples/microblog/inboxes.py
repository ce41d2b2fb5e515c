"""Mock servers to deliver to. Run as a script, it serves three: healthy, failing at first, and gone."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Inbox(ThreadingHTTPServer):
    def __init__(self, port=0, refusals=()):
        """It answers with each status of `refusals` once, and from then on accepts."""
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/inbox"
        self.refusals = iter(refusals)
        self.accepted = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        activity = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = next(self.server.refusals, 202)
        if status == 202:
            self.server.accepted.append(activity)
        print(self.server.url, status, activity, flush=True)
        self.send_response_only(status)
        self.send_header("Retry-After", "1")
        self.send_header("Content-Length", "0")
        self.end_headers()


if __name__ == "__main__":
    for inbox in (Inbox(9001), Inbox(9002, [503, 429, 503]), Inbox(9003, [410] * 1000)):
        print("Listening at", inbox.url, flush=True)
    threading.Event().wait()
