"""A folder behind HTTP on this machine, with an object store's delay before each reply."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

from loopback import QuietHandler

LATENCY_SECONDS = 0.03


class Store(ThreadingHTTPServer):
    request_queue_size = 256
    folder: Path


class RangeReader(QuietHandler):
    server: Store

    def do_GET(self) -> None:
        time.sleep(LATENCY_SECONDS)
        path = (self.server.folder / self.path.lstrip("/")).resolve()
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (asked and path.is_relative_to(self.server.folder) and path.is_file()):
            self.send_error(404)
            return
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            first, last = int(asked[1]), min(int(asked[2]), size - 1)
            self.send_response(206)
            self.send_header("ETag", f'"{size}"')
            self.send_header("Content-Range", f"bytes {first}-{last}/{size}")
            self.send_header("Content-Length", str(last + 1 - first))
            self.end_headers()
            self.connection.sendfile(file, first, last + 1 - first)


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    """Gives the folder's URL."""
    with Store(("127.0.0.1", 0), RangeReader) as store:
        store.folder = folder.resolve()
        threading.Thread(target=store.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{store.server_port}"
        finally:
            store.shutdown()
