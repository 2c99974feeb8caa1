"""Renders the chart as the release `shop` in the namespace `agents`."""

import json
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "helm/toolfleet"
EVERYTHING = Path(__file__).with_name("everything.yaml")
LEAST = {"image": "shop:1", "settings": {"kafka": "kafka:9092", "redis": "redis://redis:6379/0"}}
BILLING = {"name": "billing", "image": "billing:7", "app": "billing:tools", "keda": {"minReplicas": 0}}
SERIES = {"namespace": "agents", "job": "shop-toolfleet-workers"}
RULES = yaml.safe_load((FOLDER / "files/alerts.yaml").read_text())["groups"][0]["rules"]


class Chart:
    def __init__(self, helm):
        self._helm = helm

    def run(self, *command, values, files=()):
        arguments = [self._helm, *command, FOLDER, "--namespace=agents", *(f"--values={f}" for f in [*files, "-"])]
        return subprocess.run(arguments, input=json.dumps(values), capture_output=True, text=True)

    def render(self, values=None, files=(EVERYTHING,)):
        """The manifests, by kind and component."""
        result = self.run("template", "shop", values=values or {}, files=files)
        assert result.returncode == 0, result.stderr
        manifests = [manifest for manifest in yaml.safe_load_all(result.stdout) if manifest]
        named = {(m["kind"], m["metadata"]["labels"]["app.kubernetes.io/component"]): m for m in manifests}
        assert len(named) == len(manifests)
        return named


def pods(manifests):
    return {part: m["spec"]["template"] for (kind, part), m in manifests.items() if kind in ("Deployment", "Job")}


def variables(pod):
    return {entry["name"]: entry.get("value") for entry in pod["spec"]["containers"][0]["env"]}
