"""Follows the Dockerfile's COPY and RUN lines in a folder, with no container engine and this machine's Python."""

import shutil
import subprocess
import sys

import pytest

from tests.deploy.chart import ROOT


@pytest.mark.external
def test_the_build_steps_install_a_working_toolfleet(tmp_path):
    sent = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    source, opt = tmp_path / "src", tmp_path / "opt"
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "COPY" and not rest.startswith("--from"):
            *names, target = rest.split()
            assert set(names) <= sent, ".dockerignore leaves them out"
            (source / target).mkdir(parents=True, exist_ok=True)
            for name in names:
                if (ROOT / name).is_dir():
                    shutil.copytree(ROOT / name, source / target, dirs_exist_ok=True)
                else:
                    shutil.copy(ROOT / name, source / target)
        elif instruction == "RUN":
            command = rest.replace("/opt/", f"{opt}/").replace("python -m", f"{sys.executable} -m")
            command = command.replace("--no-cache-dir", "--no-compile")  # for speed
            subprocess.run(command, shell=True, cwd=source, check=True)
    shutil.rmtree(source)

    def run(program, *arguments):
        subprocess.run([opt / "toolfleet/bin" / program, *arguments], cwd=tmp_path, check=True)

    run("pip", "check")
    run("toolfleet", "--version")
    modules = "toolfleet.worker.process.supervisor, toolfleet.console, toolfleet.integrations.mcp.transports"
    run("python", "-c", f"import {modules}, opentelemetry.exporter.otlp.proto.http.trace_exporter")
