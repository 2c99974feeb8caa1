import json
import stat

import pytest
from typer.testing import CliRunner

from toolfleet.admin.tokens import Tokens, add_token, make_token, parse_tokens
from toolfleet.cli import app
from toolfleet.errors import UsageError

HASH = f'hash = "{"a" * 32}:{"b" * 64}"'
FILE = f'# On call\n[[tokens]]\nname = "Дежурный"\nrole = "approver"\ntenants = ["acme", "東京"]\n{HASH}\n'


def test_a_created_token_is_found_and_only_its_hash_is_kept(tmp_path):
    file, name = tmp_path / "tokens.toml", 'on "call" \\ 😀'
    made = CliRunner().invoke(app, ["tokens", "create", name, "--role", "Viewer", "--tenant", "a/b", "--tokens", file])
    secret = made.stdout.strip()
    token = Tokens(file).find(secret)
    assert (token.name, token.role, token.tenants) == (name, "viewer", {"a/b"})
    assert secret[3:] not in file.read_text() and stat.S_IMODE(file.stat().st_mode) == 0o600
    assert [Tokens(file).find(wrong) for wrong in ("", secret[:-1], token.hash, token.hash[33:], "\ud800")] == [
        None
    ] * 5
    listed = CliRunner().invoke(app, ["tokens", "list", "--json"], env={"TOOLFLEET_TOKENS": str(file)})
    assert json.loads(listed.stdout) == {"name": name, "role": "viewer", "tenants": ["a/b"], "allow_writes": False}


def test_adding_keeps_the_file_and_refuses_a_name_twice(tmp_path):
    file = tmp_path / "tokens.toml"
    file.write_text(FILE.rstrip())
    add_token(file, make_token("agent", "caller", ["acme"], allow_writes=True)[1])
    before = file.read_text()
    with pytest.raises(UsageError, match="'agent': another token has the same name"):
        add_token(file, make_token("agent", "admin")[1])
    assert file.read_text() == before and before.startswith(FILE)
    assert [token.allow_writes for token in Tokens(file).all()] == [False, True]


@pytest.mark.parametrize("saved", ["\ufeff" + FILE, FILE.replace("\n", "\r\n"), FILE.replace("approver", "APPROVER")])
def test_a_file_reads_the_same_however_it_is_saved(saved):
    (token,) = parse_tokens(saved.encode())
    assert (token.name, token.role, token.tenants) == ("Дежурный", "approver", {"acme", "東京"})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("tenants", "tenant", "'Дежурный': tenant is not a field"),
        ('["acme", "東京"]', "[]", "tenants must name a tenant"),
        ('["acme", "東京"]', '"acme"', "tenants must be a list"),
        ("Дежурный", "", "token number 1: name is empty"),
        ("approver", "root", "role must be 'viewer', 'approver', 'admin' or 'caller'"),
        ('"approver"\ntenants = ["acme", "東京"]', '"caller"', "a caller needs at least one tenant"),
        (HASH, 'hash = "tf_secret"', "hash is not one that"),
        (HASH, "", "hash is missing"),
        (HASH, f"{HASH}\nallow_writes = true", "only a caller"),
        (HASH, f'{HASH}\n[[tokens]]\nname = "x"\nrole = "admin"\n{HASH}', "the same hash"),
        ("[[tokens]]", "[tokens]", "starts with a line"),
        ("[[tokens]]", "[[token]]", "'token' is out of place"),
        ('"approver"', "approver", "not valid TOML.*line 4"),
        ("role =", "role\xa0=", r"line 4.*U\+00A0 \(no-break space\); replace it with an ordinary space"),
        ("role =", "\u200brole =", "line 4.*zero width space"),
        ('"approver"', "\u201capprover\u201d", "line 4.*curly quotes"),
        ("\n", "\r", "line endings"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(old, new, cause):
    with pytest.raises(UsageError, match=cause):
        parse_tokens(FILE.replace(old, new).encode())


def test_a_session_ends_and_is_no_token():
    secret, token = make_token("a", "admin")
    tokens = Tokens(token)
    session = tokens.open_session(secret, ends=100)
    assert (tokens.find_session(session, 99), tokens.find_session(session, 100)) == (token, None)
    assert tokens.find_session(session.replace(".100.", ".900."), 99) is None
    assert tokens.find(session) is tokens.find(session.partition(".")[0]) is tokens.find_session(secret, 0) is None
    assert secret[3:] not in session and tokens.open_session("wrong", 100) is None
