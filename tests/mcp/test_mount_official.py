"""MCP's official filesystem, memory and everything servers behind one worker, as a model sees them."""

import base64
import random

import pytest

from scripts.mcp_servers import server
from tests.mcp.mount_support import with_node
from toolfleet.agent import run_tool_calls, tool_definitions

APP = """
from toolfleet import Toolbox
from toolfleet.integrations.mcp.mounting import mount

tools = Toolbox()
for command in {commands!r}:
    tools.include(mount(command, env={env!r}, trust_annotations=True))
"""
PICTURE = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(400_000)
ANN = {"name": "Ann", "entityType": "person", "observations": ["likes tea"]}
KNOWS = {"relations": [{"from": "Ann", "to": "Bo", "relationType": "knows"}]}


def script(folder):
    """In order: a tool, its arguments, words that the model must read, and how many images it must see."""
    note, moved, inner = (str(folder / name) for name in ("note.txt", "moved.txt", "inner"))
    here = {"path": str(folder)}
    return [
        ("list_allowed_directories", {}, str(folder), 0),
        ("create_directory", {"path": inner}, "inner", 0),
        ("write_file", {"path": note, "content": "one\ntwo\n"}, "Successfully wrote", 0),
        ("edit_file", {"path": note, "edits": [{"oldText": "two", "newText": "three"}]}, "+three", 0),
        ("read_file", {"path": note}, "three", 0),
        ("read_text_file", {"path": note, "head": 1}, "one", 0),
        ("read_multiple_files", {"paths": [note]}, "three", 0),
        ("read_media_file", {"path": str(folder / "picture.png")}, "attached as image 1", 1),
        ("read_media_file", {"path": str(folder / "sound.wav")}, "100000 bytes", 0),
        ("move_file", {"source": note, "destination": moved}, "moved.txt", 0),
        ("get_file_info", {"path": moved}, "size: 10", 0),
        ("list_directory", here, "[DIR] inner", 0),
        ("list_directory_with_sizes", here, "10 B", 0),
        ("directory_tree", here, "picture.png", 0),
        ("search_files", here | {"pattern": "*.txt"}, "moved.txt", 0),
        ("create_entities", {"entities": [ANN, ANN | {"name": "Bo"}]}, "likes tea", 0),
        ("create_relations", KNOWS, "knows", 0),
        ("add_observations", {"observations": [{"entityName": "Ann", "contents": ["rows"]}]}, "rows", 0),
        ("search_nodes", {"query": "rows"}, "Ann", 0),
        ("open_nodes", {"names": ["Bo"]}, "likes tea", 0),
        ("delete_observations", {"deletions": [{"entityName": "Ann", "observations": ["rows"]}]}, "deleted", 0),
        ("delete_relations", KNOWS, "deleted", 0),
        ("delete_entities", {"entityNames": ["Bo"]}, "deleted", 0),
        ("read_graph", {}, '"relations":[]', 0),
        ("echo", {"message": "héllo"}, "Echo: héllo", 0),
        ("get-sum", {"a": 2, "b": 3}, "is 5", 0),
        ("get-env", {}, "MEMORY_FILE_PATH", 0),
        ("get-tiny-image", {}, "MCP logo", 1),
        ("get-annotated-message", {"messageType": "success", "includeImage": True}, "completed successfully", 1),
        ("get-resource-links", {"count": 2}, "demo://resource/dynamic/text/2", 0),
        ("get-resource-reference", {}, "This is a plaintext resource", 0),
        ("get-structured-content", {"location": "Chicago"}, '"humidity":', 0),
        ("gzip-file-as-resource", {"name": "hi.gz", "data": "data:text/plain;base64,aGk="}, "hi.gz", 0),
        ("trigger-long-running-operation", {"duration": 0.1, "steps": 2}, "completed", 0),
        ("toggle-simulated-logging", {}, "Started", 0),
        ("toggle-subscriber-updates", {}, "Started", 0),
    ]


@pytest.mark.external
async def test_every_tool_gives_a_model_something_that_it_can_use(fleet, tmp_path):
    (folder := tmp_path.resolve() / "files").mkdir()
    (folder / "picture.png").write_bytes(PICTURE)
    (folder / "sound.wav").write_bytes(bytes(100_000))
    commands = with_node(lambda: [[*server("filesystem"), str(folder)], server("memory"), server("everything")])
    env = {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}
    (fleet.folder / "official.py").write_text(APP.format(commands=commands, env=env))
    (fleet.folder / "policy.toml").write_text('[[rules]]\nname = "all"\naction = "allow"\n')
    fleet.expect_error("mounted tool is skipped")
    fleet.start_worker(app="official:tools", policy=str(fleet.folder / "policy.toml"))

    async with fleet.client() as client:
        offered = {tool["name"] for tool in await tool_definitions(client, "anthropic", allow_writes=True)}
        assert offered == {step[0] for step in script(folder)}  # so not the one that needs MCP tasks
        for turn, (name, arguments, words, images) in enumerate(script(folder)):
            use = {"type": "tool_use", "id": "a", "name": name, "input": arguments}
            results = await run_tool_calls(client, "anthropic", [use], session_id="s", turn=turn, allow_writes=True)
            [result] = results.messages[0]["content"]
            said, *seen = [{"text": result["content"]}] if isinstance(result["content"], str) else result["content"]
            assert not result["is_error"] and words in said["text"] and len(said["text"]) < 2000, (name, said)
            assert len(seen) == images and not results.replies[0].truncated, name
            if arguments.get("path", "").endswith(".png"):
                assert base64.b64decode(seen[0]["source"]["data"]) == PICTURE
