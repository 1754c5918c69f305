"""One deployment of the real Terraform on MiniStack, with a lake, a geostore and a tile server beside it."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
import uuid
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import botocore.config
import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ["QUADRAT_PROGRAMS"])
API_KEY = "not-a-real-key"
# The emulator enforces neither of these limits, so the tests do.
MAX_STATE_BYTES, MAX_REPLY_BYTES = 256 * 1024, 6_000_000

# With these, the provider sends every request to the emulator's address.
PROVIDER = """provider "aws" {
  s3_use_path_style           = true
  skip_metadata_api_check     = true
  skip_credentials_validation = true
  skip_requesting_account_id  = true
  max_retries                 = 2
}
"""


class StandIn(BaseHTTPRequestHandler):
    """A geostore, and the demo's tiles under /MODE/RUN/. The mode says how they misbehave."""

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        ids = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["geostores"]
        if self.headers["x-api-key"] != API_KEY or len(ids) > 25:
            return self.reply(400)
        known = self.server.geostore
        data = [
            {"geostoreId": i, "geostore": {"data": {"attributes": {"geojson": {"features": [{"geometry": known[i]}]}}}}}
            for i in reversed(ids)
            if i in known
        ]
        self.reply(200, json.dumps({"data": data}).encode())

    def do_GET(self):
        _, mode, run, name = self.path.split("/", 3)
        file, is_western = self.server.demo / name, name.endswith("061W.tif")
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        self.server.seen[run] += 1
        time.sleep(3 if mode == "stalled" else 0)
        if not file.exists() or (mode == "forbidden" and is_western):
            return self.reply(403 if file.exists() else 404)
        # The plan opens the tile first. A shard that then sees another version of it fails.
        opening = is_western and "If-Match" not in self.headers
        with self.server.lock:
            self.server.seen[run, "openings"] += opening
            count = self.server.seen[run, "openings"]
        changed = opening and ((mode == "once" and count == 2) or (mode == "always" and count >= 2))
        data = file.read_bytes()
        body = data[first : last + 1]
        tag = self.headers.get("If-Match", '"changed"' if changed else '"planned"')
        self.reply(206, body, ETag=tag, Content_Range=f"bytes {first}-{first + len(body) - 1}/{len(data)}")


class Deployment:
    def __init__(self, folder, stand_in):
        self.folder, self.stand_in = folder, stand_in
        self.url = f"http://127.0.0.1:{stand_in.server_port}"
        config = botocore.config.Config(read_timeout=120, retries={"max_attempts": 0})
        for service in ("s3", "lambda", "stepfunctions", "ssm", "iam", "logs", "secretsmanager"):
            setattr(self, service.replace("lambda", "functions"), boto3.client(service, config=config))

    def terraform(self, *arguments):
        done = subprocess.run(
            ["terraform", *arguments], cwd=self.folder / "terraform", capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr
        return done.stdout

    def deploy(self):
        self.s3.create_bucket(Bucket="lake")
        for tile in (self.folder / "demo").glob("*/*.tif"):
            self.s3.upload_file(tile, "lake", f"demo/{tile.parent.name}/{tile.name}")
        self.secretsmanager.create_secret(Name="gfw-api/rw-api-key", SecretString=json.dumps({"api-key": API_KEY}))
        for part in ("terraform", "statemachine"):
            (self.folder / part).mkdir()
            for file in [*(ROOT / part).glob("*.tf"), *(ROOT / part).glob("*.json")]:
                shutil.copy(file, self.folder / part)
        (self.folder / "terraform/emulator_override.tf").write_text(PROVIDER)
        # A debug binary is over the emulator's limit on size, so the package only starts it.
        with zipfile.ZipFile(self.folder / "bootstrap.zip", "w") as package:
            entry = zipfile.ZipInfo("bootstrap")
            entry.external_attr = 0o100755 << 16
            package.writestr(entry, f'#!/bin/sh\nexec "{PROGRAMS}/bootstrap"\n')
        variables = {
            "environment": "test",
            "package": str(self.folder / "bootstrap.zip"),
            "source_prefixes": ["s3://lake/demo/", f"{self.url}/"],
            "input_prefixes": ["s3://lake/lists/"],
            "geostore_url": f"{self.url}/v2/geostore/find-by-ids",
            "shard_blocks": 2,
            "max_concurrency": 2,
        }
        (self.folder / "terraform/terraform.tfvars.json").write_text(json.dumps(variables))
        self.terraform("init", "-input=false")
        self.terraform("validate")
        self.terraform("apply", "-auto-approve", "-input=false")
        parameter = self.ssm.get_parameter(Name="/infra/test/gfw-raster-analysis-lambda/contract")
        self.contract = json.loads(parameter["Parameter"]["Value"])
        self.machine = self.contract["raster_analysis_state_machine_arn"]
        self.bucket = self.terraform("output", "-raw", "bucket")

    def environment(self, root="s3://lake/demo"):
        layers = json.loads((self.folder / "demo/environment.json").read_text())
        return [
            layer | {"source_uri": f"{root}/{layer['source_uri']}"} if "source_uri" in layer else layer
            for layer in layers
        ]

    def quadrat(self, *arguments):
        return subprocess.run(
            [PROGRAMS / "quadrat", *arguments], cwd=self.folder, capture_output=True, text=True, check=False
        )

    def read(self, link):
        bucket, key = link.removeprefix("s3://").split("/", 1)
        return self.s3.get_object(Bucket=bucket, Key=key)["Body"].read()

    def keys(self, prefix):
        return {item["Key"] for item in self.s3.list_objects_v2(Bucket=self.bucket, Prefix=prefix).get("Contents", [])}

    def invoke(self, event):
        name = self.contract["raster_analysis_lambda_name"]
        reply = self.functions.invoke(FunctionName=name, Payload=json.dumps(event))
        payload = reply["Payload"].read()
        assert "FunctionError" not in reply and len(payload) <= MAX_REPLY_BYTES, payload[:500]
        return json.loads(payload)

    def execute(self, document):
        """The output of an execution, which must succeed, and the item counts of its Map Run if it had one."""
        sfn = self.stepfunctions
        started = sfn.start_execution(stateMachineArn=self.machine, name=str(uuid.uuid4()), input=json.dumps(document))
        arn, deadline = started["executionArn"], time.monotonic() + 180
        while (state := sfn.describe_execution(executionArn=arn))["status"] == "RUNNING":
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert state["status"] == "SUCCEEDED", state
        runs = [run["mapRunArn"] for run in sfn.list_map_runs(executionArn=arn)["mapRuns"]]
        children = [child["executionArn"] for run in runs for child in sfn.list_executions(mapRunArn=run)["executions"]]
        states = [
            text
            for execution in [arn, *children]
            for event in sfn.get_execution_history(executionArn=execution)["events"]
            for details in event.values()
            if isinstance(details, dict)
            for key, text in details.items()
            if key in ("input", "output", "parameters")
        ]
        assert states and max(len(text.encode()) for text in states) <= MAX_STATE_BYTES
        return json.loads(state["output"]), runs and sfn.describe_map_run(mapRunArn=runs[0])["itemCounts"]


@pytest.fixture(scope="session")
def aws(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aws")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # The functions inherit the emulator's variables, and with them its address.
    os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", AWS_ALLOW_HTTP="true")
    settings = {
        "BIND_HOST": "127.0.0.1",
        "MINISTACK_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        "DOCKER_HOST": "unix:///nonexistent",
        "LAMBDA_EXECUTOR": "local",
        "AUTH": "true",
        "SFN_WAIT_SCALE": "0.02",
        "TMPDIR": str(folder),
    }
    stand_in = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    stand_in.demo, stand_in.geostore, stand_in.seen, stand_in.lock = folder / "demo", {}, Counter(), threading.Lock()
    threading.Thread(target=stand_in.serve_forever, daemon=True).start()
    with (folder / "ministack.log").open("w") as log:
        emulator = subprocess.Popen(["ministack"], env=os.environ | settings, stdout=log, stderr=log)
    try:
        for _ in range(600):
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/_ministack/health").close()
                break
            except OSError:
                time.sleep(0.1)
        deployment = Deployment(folder, stand_in)
        assert deployment.quadrat("demo", "demo").returncode == 0
        deployment.deploy()
        yield deployment
    finally:
        emulator.terminate()
        emulator.wait()
        stand_in.shutdown()
