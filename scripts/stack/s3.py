"""One SeaweedFS, as an S3 server with one bucket."""

import json
import urllib.request
from pathlib import Path

from scripts.stack import programs
from scripts.stack.server import HOST, Server, free_port

BUCKET = "toolfleet"
_KEY, _SECRET = "toolfleet", "only-for-loopback"
_PARTS = ("master", "volume", "filer", "s3")


class S3(Server):
    """`url` is the setting `store`, and `environment` has the variables that lead to this server."""

    def __init__(self, folder: Path, *, port: int | None = None) -> None:
        super().__init__(folder, port)
        self.url = f"s3://{BUCKET}"
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_REGION": "us-east-1",
        }
        self._ports = {f"{part}.port{kind}": free_port() for part in _PARTS for kind in ("", ".grpc")}
        self._ports |= {"s3.port": self.port, "s3.port.iceberg": 0}

    def _prepare(self) -> list[str]:
        user = {"name": _KEY, "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}], "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        (self.folder / "data").mkdir(exist_ok=True)
        options: dict[str, object] = {
            "dir": self.folder / "data",
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.peers": "none",  # or it waits to be elected
            "master.volumeSizeLimitMB": 1000,
            "volume.max": 50,
            "volume.minFreeSpace": "100MiB",
            "volume.preStopSeconds": 0,
            "s3": "true",
            "s3.config": self.folder / "s3.json",
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
            **self._ports,
        }
        return [str(programs.seaweedfs()), "server", *(f"-{name}={value}" for name, value in options.items())]

    def kill(self) -> None:
        super().kill()
        for part in _PARTS:  # no option moves these
            Path(f"/tmp/seaweedfs-{part}-grpc-{self._ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)

    def _answers(self) -> bool:
        """Writing through the filer makes the bucket, and shows that there is a volume to write to."""
        send = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        send(f"http://{HOST}:{self.port}/healthz", timeout=2).close()
        ready = f"http://{HOST}:{self._ports['filer.port']}/buckets/{BUCKET}/ready"
        for _ in range(2):  # It takes one write at once, and holds the next until it has been up for 15 s.
            send(urllib.request.Request(ready, b"ready", method="PUT"), timeout=30).close()
        return True
