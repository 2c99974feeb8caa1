"""The ACLs as the manual gives them, so that what is tested is what people copy."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "security.md").read_text()


def kafka_acls(namespace, tenant):
    """(who, resource type, operation, name) for each."""
    for who, kind, operations, names in re.findall(r"^\| (\w+) \| (topic|group) \| (.*) \| (.*) \|$", PAGE, re.M):
        for operation in operations.split(", "):
            for name in re.findall("`(.*?)`", names):
                yield who, kind, operation, name.replace("NS", namespace, 1).replace("TENANT", tenant)


def redis_rules(namespace):
    return " ".join(re.search(r"```text\n(~NS:.*?)```", PAGE, re.S)[1].replace("~NS:", f"~{namespace}:").split())
