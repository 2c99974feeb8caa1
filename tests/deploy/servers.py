"""Private Prometheus, etcd and kube-apiserver processes, on loopback."""

import http.client
import json
import secrets
import ssl
import subprocess
from contextlib import closing
from urllib.parse import urlencode

from scripts.stack.server import HOST, Server, free_port


class _Http(Server):
    READY = ""

    def __init__(self, program, folder):
        super().__init__(folder)
        self._program = program
        self._headers = {}

    def _connect(self):
        return http.client.HTTPConnection(HOST, self.port, timeout=60)

    def request(self, path, body=None):
        with closing(self._connect()) as connection:
            headers = self._headers | {"Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode(), response.getheader("Warning")

    def _answers(self):
        return self.request(self.READY)[0] == 200


class Prometheus(_Http):
    READY = "/-/ready"

    def __init__(self, program, folder, config):
        super().__init__(program, folder)
        self._config = config

    def _prepare(self):
        (self.folder / "prometheus.yml").write_text(json.dumps(self._config))
        return [self._program, f"--web.listen-address={HOST}:{self.port}"]

    def ask(self, route, **parameters):
        status, text, _ = self.request(f"/api/v1/{route}?{urlencode(parameters)}")
        assert status == 200, f"{parameters}: {text}"
        return json.loads(text)["data"]

    def values(self, query):
        return [float(row["value"][1]) for row in self.ask("query", query=query)["result"] if row["value"][1] != "NaN"]


class Etcd(_Http):
    READY = "/health"

    def _prepare(self):
        clients, peers = f"http://{HOST}:{self.port}", f"http://{HOST}:{free_port()}"
        urls = {"listen-client": clients, "advertise-client": clients}
        urls |= {"listen-peer": peers, "initial-advertise-peer": peers}
        return [self._program, f"--initial-cluster=default={peers}", *(f"--{k}-urls={url}" for k, url in urls.items())]


class ApiServer(_Http):
    READY = "/readyz"

    def __init__(self, program, folder, etcd):
        super().__init__(program, folder)
        self._etcd = etcd
        self.kubeconfig = self.folder / "kubeconfig"

    def _prepare(self):
        token = secrets.token_hex()
        self._headers = {"Authorization": f"Bearer {token}"}
        (self.folder / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
        cluster = {"server": f"https://{HOST}:{self.port}", "certificate-authority": "cert"}
        entries = {"cluster": cluster, "user": {"token": token}, "context": {"cluster": "test", "user": "test"}}
        config = {f"{kind}s": [{"name": "test", kind: entry}] for kind, entry in entries.items()}
        self.kubeconfig.write_text(json.dumps(config | {"current-context": "test"}))
        certify = (
            f"req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext subjectAltName=IP:{HOST}"
        )
        subprocess.run(["openssl", *certify.split()], cwd=self.folder, check=True, capture_output=True)
        flags = {
            "etcd-servers": f"http://{HOST}:{self._etcd.port}",
            "bind-address": HOST,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",  # which lets it advertise loopback
            "secure-port": self.port,
            "tls-cert-file": "cert",
            "tls-private-key-file": "key",
            "token-auth-file": "tokens.csv",
            "service-account-key-file": "key",
            "service-account-signing-key-file": "key",
            "service-account-issuer": f"https://{HOST}:{self.port}",
            "service-cluster-ip-range": "10.0.0.0/24",
        }
        return [self._program, *(f"--{name}={value}" for name, value in flags.items())]

    def _connect(self):
        context = ssl.create_default_context(cafile=self.folder / "cert")
        return http.client.HTTPSConnection(HOST, self.port, timeout=60, context=context)
