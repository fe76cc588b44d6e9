"""Answers /sleep/N after N milliseconds. Each line of input makes it say how many it has answered."""

import http.server
import sys
import threading
import time

answered = []


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        time.sleep(int(self.path.split("/")[2]) / 1000)
        answered.append(1)
        self.send_response_only(200)
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"done")


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"port={server.server_port}", flush=True)
for _ in sys.stdin:
    print(f"count={len(answered)}", flush=True)
