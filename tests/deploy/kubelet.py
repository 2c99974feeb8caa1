"""Runs a rendered pod's command as a process, with the variables and files that Kubernetes would give it.

Only two things differ: mounts are under a folder, and it listens on a free port of loopback.
"""

import http.client
import os
import re
import sys
from contextlib import closing
from pathlib import Path

from scripts.stack.server import free_port
from tests.deploy.chart import ROOT
from tests.support.waiting import PATIENCE, eventually
from tests.support.workers import WorkerProcess


class Pod(WorkerProcess):
    def __init__(self, template, objects, folder):
        """`objects` holds the data of Secrets and ConfigMaps, by name."""
        (self._container,) = template["spec"]["containers"]
        self.port = free_port()
        self._folder = folder
        folder.mkdir()
        volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
        for mount in self._container["volumeMounts"]:
            _mount(volumes[mount["name"]], objects, folder / mount["mountPath"].lstrip("/"))
        variables = {}
        for entry in self._container["env"]:
            if source := entry.get("valueFrom", {}).get("secretKeyRef"):
                variables[entry["name"]] = objects[source["name"]][source["key"]]
            else:
                variables[entry["name"]] = self._local(entry["value"])
        self.variables = variables
        command = [self._local(word) for word in self._container["command"] + self._container["args"]]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
        super().__init__(command, variables | {"PATH": path}, ROOT, folder / "log")

    def _local(self, text):
        for port in self._container.get("ports", ()):
            text = text.replace(f"0.0.0.0:{port['containerPort']}", f"127.0.0.1:{self.port}")
        assert "0.0.0.0" not in text, "it would listen on a port that the container does not declare"
        return re.sub(r"/etc/toolfleet/", lambda found: f"{self._folder}{found[0]}", text).replace("$$", "$")

    def request(self, path, host="pod.invalid", body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request("POST" if body else "GET", path, body, {"Host": host, **headers})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def pass_probes(self):
        def passes(path):
            assert self.alive, self.tail()
            try:
                return self.request(path)[0] == 200
            except ConnectionError:
                return False

        for kind in ("startup", "readiness", "liveness"):
            probe = self._container[f"{kind}Probe"]["httpGet"]
            assert probe["port"] == self._container["ports"][0]["name"]
            eventually(lambda: passes(probe["path"]), f"the {kind} probe")  # noqa: B023


def _mount(volume, objects, folder):
    folder.mkdir(parents=True)
    if source := volume.get("secret") or volume.get("configMap"):
        data = objects[source.get("secretName") or source["name"]]
        for item in source.get("items") or [{"key": key, "path": key} for key in data]:
            (folder / item["path"]).write_text(data[item["key"]])
