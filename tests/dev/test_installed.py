"""The built wheel, installed in an environment that cannot see the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from scripts.stack import free_port


@pytest.mark.external
@pytest.mark.timeout(400)
def test_dev_a_call_and_the_example_work_from_a_wheel(pytestconfig, tmp_path):
    root, programs = pytestconfig.rootpath, tmp_path / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=root, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", programs.parent], check=True)
    # The wheel's own metadata chooses the packages, so a missing dependency shows. The lock only fixes versions.
    locked = (root / "requirements/demo.txt").read_text().splitlines()
    (tmp_path / "versions.txt").write_text("\n".join(line.rstrip("\\") for line in locked if "==" in line))
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    install = [*pip, "install", "-q", "--no-compile", "-c", "versions.txt"]
    subprocess.run([*install, f"{wheel}[dev]"], cwd=tmp_path, check=True)

    # Ports of its own, so that the call never reaches a developer's servers on the usual ones.
    environment = {
        "PATH": os.defpath,
        "TOOLFLEET_KAFKA": f"127.0.0.1:{free_port()}",
        "TOOLFLEET_REDIS": f"redis://127.0.0.1:{free_port()}/0",
        "TOOLFLEET_HTTP": "127.0.0.1:0",
    }
    outside = {"cwd": tmp_path, "env": environment, "text": True, "stdout": subprocess.PIPE}
    with subprocess.Popen([programs / "toolfleet", "dev"], stderr=subprocess.STDOUT, **outside) as dev:
        try:
            for line in dev.stdout:
                print(line, end="")
                if line.startswith("ready"):
                    break
            assert dev.poll() is None
            command = [programs / "toolfleet", "call", "echo", '{"text": "héllo"}', "--tenant", "acme"]
            reply = json.loads(subprocess.run(command, check=True, **outside).stdout)
            assert reply["ok"]
            assert "héllo" in str(reply["content"])
            dev.terminate()
            print(dev.communicate(timeout=40)[0])
            assert dev.returncode == 0
        finally:
            dev.kill()

    # Only now, so that the part above shows that the dev extra is enough by itself.
    subprocess.run([*install, f"{wheel}[dev,openai]"], cwd=tmp_path, check=True)
    shutil.copytree(root / "examples", tmp_path / "examples")
    demo = subprocess.run([programs / "python", "-m", "examples.demo"], check=True, timeout=150, **outside)
    assert "refunds [('A-1001', 24900), ('A-1002', 500)]" in demo.stdout
