"""A stand-in for Lambda's runtime API on this machine, which times `bootstrap` on one event."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from http.server import ThreadingHTTPServer
from typing import ClassVar

from loopback import QuietHandler

WARM_CALLS = 5


class RuntimeApi(QuietHandler):
    """Hands out one event again and again, and notes when each is handed out and answered."""

    event = b""
    handed_out: ClassVar[list[float]] = []
    answers: ClassVar[queue.Queue[tuple[float, bytes]]] = queue.Queue()

    def do_GET(self) -> None:
        if len(self.handed_out) > WARM_CALLS:
            self.rfile.read()
            return
        self.handed_out.append(time.perf_counter())
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.event)))
        self.send_header("Lambda-Runtime-Aws-Request-Id", str(len(self.handed_out)))
        self.send_header("Lambda-Runtime-Deadline-Ms", str(int(time.time() * 1000) + 54_000))
        self.end_headers()
        self.wfile.write(self.event)

    def do_POST(self) -> None:
        answer = self.rfile.read(int(self.headers["Content-Length"]))
        arrived = time.perf_counter()
        self.send_response(202)
        self.send_header("Content-Length", "0")
        self.end_headers()
        self.answers.put((arrived, answer))


def run_process(bootstrap: str, event: object) -> tuple[float, float]:
    """The seconds from starting the process to its first answer, and the least for a later one."""
    RuntimeApi.event = json.dumps(event).encode()
    with ThreadingHTTPServer(("127.0.0.1", 0), RuntimeApi) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        variables = {
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{server.server_port}",
            "AWS_LAMBDA_FUNCTION_NAME": "benchmark",
            "AWS_LAMBDA_FUNCTION_VERSION": "1",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "3008",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
            "QUADRAT_HANDLER": "geometry",
            "QUADRAT_BUCKET": "unused",
            "QUADRAT_SOURCE_PREFIXES": os.sep,
        }
        RuntimeApi.handed_out.clear()
        start = time.perf_counter()
        with subprocess.Popen([bootstrap], env=variables, stdout=subprocess.DEVNULL) as process:
            try:
                answers = [RuntimeApi.answers.get(timeout=60) for _ in range(1 + WARM_CALLS)]
            finally:
                process.kill()
                server.shutdown()
    if json.loads(answers[0][1]).get("status") != "success":
        sys.exit(answers[0][1].decode())
    times = [arrived - asked for (arrived, _), asked in zip(answers, [start, *RuntimeApi.handed_out[1:]], strict=True)]
    return times[0], min(times[1:])
