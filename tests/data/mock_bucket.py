"""The bucket gs://mock on loopback, for tests and benchmarks/bucket.py."""

import contextlib
import functools
import http.server
import os
import threading
import time
import urllib.parse
import urllib.request

from gcp_storage_emulator.handlers.buckets import create_bucket
from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage

# Orbax asks Google's Storage Control API for a bucket's kind, and no setting redirects that.
# Without the module it asks the emulator. A Python client that looks beyond loopback is stopped.
STAY_ON_LOOPBACK = """
import os, sys
sys.modules["google.cloud.storage_control_v2"] = None

def refuse_other_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1", "localhost"):
            os.write(2, f"A client tried to reach {address[0]}".encode())
            os._exit(99)

sys.addaudithook(refuse_other_hosts)
"""


class _Handler(RequestHandler):
    def parse_request(self):
        if is_valid := super().parse_request():
            self.server.requests.append(f"{self.command} {urllib.parse.unquote(self.path)}")
            time.sleep(self.server.latency)
            self.turn.enter_context(self.server.lock)  # the emulator's storage is for one thread
        return is_valid

    def end_headers(self):
        # Cloud Storage sends this with a download, and TensorStore needs it to replace the object.
        name = urllib.parse.unquote(self.path.partition("?")[0].partition("/o/")[2])
        if stored := self.storage.objects.get("mock", {}).get(name):
            self.send_header("x-goog-generation", stored["generation"])
        super().end_headers()

    def handle_one_request(self):
        with contextlib.ExitStack() as self.turn, contextlib.suppress(ConnectionError):
            super().handle_one_request()


class MockBucket(http.server.ThreadingHTTPServer):
    """It answers each request after `latency` seconds, and lists them in `requests`."""

    request_queue_size = 256

    def __init__(self):
        create_bucket("mock", storage := Storage(use_memory_fs=True))
        super().__init__(("127.0.0.1", 0), functools.partial(_Handler, storage))
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.latency, self.requests, self.lock = 0, [], threading.Lock()
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def upload(self, folder, prefix):
        for file in filter(os.path.isfile, folder.rglob("*")):
            url = f"{self.url}/mock/{prefix}/{file.relative_to(folder)}"
            headers = {"Content-Type": "application/octet-stream"}
            request = urllib.request.Request(url, file.read_bytes(), headers, method="PUT")
            self._opener.open(request).close()

    def read(self, name):
        with self._opener.open(f"{self.url}/mock/{name}") as response:
            return response.read()

    def downloads(self, part):
        """The requests for the content of objects that have `part` in their names."""
        return [line for line in self.requests if "alt=media" in line and part in line]

    def environment(self, folder, startup_code=""):
        """What points a new process's clients here, anonymously. It keeps a file in `folder`."""
        (folder / "sitecustomize.py").write_text(STAY_ON_LOOPBACK + startup_code)
        return {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")])),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "EPATH_USE_TF": "0",
            "STORAGE_EMULATOR_HOST": self.url,  # for gcsfs and google-cloud-storage
            "FSSPEC_GCS": '{"token": "anon"}',
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GCSFS_NO_TELEMETRY": "1",  # which would ask a metadata server where it runs
            "TENSORSTORE_GCS_HTTP_URL": self.url,
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",  # or TensorStore would look for credentials
        }
