"""What NFS and slow or strict S3 servers do to a store."""

import shutil
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

STALL_SECONDS = 4
UPLOAD = """
from orchestrator.store.files import open_files

files = open_files("s3://lab/results")
with open("checkpoint", "w+b") as checkpoint:
    checkpoint.truncate({megabytes} << 20)
    files.write("checkpoint", checkpoint)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


class StrictS3(BaseHTTPRequestHandler):
    """Stalls at an upload's start, and keeps nothing. It refuses checksums, as some servers do."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        if any("checksum" in f"{name} {value}".lower() for name, value in self.headers.items()):
            self.close_connection = True
            self.answer(501, "<Error><Code>NotImplemented</Code></Error>")
            return
        self.server.first_part = self.server.first_part or time.monotonic()
        time.sleep(max(0, self.server.first_part + STALL_SECONDS - time.monotonic()))
        self.server.parts.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
        self.answer(200, "")

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        result = "CompleteMultipartUploadResult"
        self.answer(200, f"<{result}><UploadId>1</UploadId></{result}>")

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def strict_s3(lab):
    with ThreadingHTTPServer(("127.0.0.1", 0), StrictS3) as server:
        server.parts, server.first_part = [], None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        lab.environment |= {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }
        yield server
        server.shutdown()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_refusal_names_its_remedy_and_a_slow_upload_holds_little_in_memory(lab, strict_s3):
    remedy = "AWS_REQUEST_CHECKSUM_CALCULATION=when_required"
    assert remedy in lab.python(UPLOAD.format(megabytes=0), code=1).stderr
    lab.environment.update([remedy.split("=")])
    peak_kilobytes = int(lab.python(UPLOAD.format(megabytes=400)).stdout)
    assert sum(strict_s3.parts) == 400 << 20 and peak_kilobytes < 250 << 10


@pytest.mark.skipif(shutil.which("strace") is None, reason="strace makes the read fail")
def test_a_file_that_nfs_calls_stale_is_read_again(lab):
    file = lab.write("results/store.json", "whole")
    fault = ["-e", "trace=read", "-e", "inject=read:error=ESTALE:when=1..3", "-P", file]
    lab.prefix = ["strace", "-o", "calls", *fault]
    read = "from orchestrator.store.files import *; print(open_files('results').read('store.json'))"
    assert lab.python(read).stdout == "b'whole'\n"
    assert sum("ESTALE" in line for line in lab.lines("calls")) == 3
