import pytest
from typer.testing import CliRunner

from toolfleet.cli import app
from toolfleet.errors import UsageError
from toolfleet.settings import SECRETS, flag, load_settings

SECRET = " hunter2 hunter2 hunter2"
SIGNED_IN = {"kafka_sasl": "plain", "kafka_username": "me"}


@pytest.mark.parametrize("saved", ["{}", "{}\n", "\ufeff{}\r\n"])
def test_secrets_come_from_files_survive_being_passed_on_and_are_not_shown(tmp_path, monkeypatch, saved):
    (tmp_path / "secret").write_bytes(saved.format(SECRET).encode())
    for name in SECRETS:
        monkeypatch.setenv(f"TOOLFLEET_{name.upper()}_FILE", str(tmp_path / "secret"))
    settings = load_settings(**SIGNED_IN, redis="redis://:hunter2@localhost")
    assert {getattr(settings, name) for name in SECRETS} == {SECRET}
    assert load_settings(**settings.model_dump()) == settings
    assert "hunter2" not in f"{settings} {settings!r}"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (SIGNED_IN, "TOOLFLEET_KAFKA_PASSWORD .* must be set for plain"),
        ({"kafka_password": SECRET}, "needs --kafka-sasl"),
        ({"kafka_sasl": "oauthbearer"}, "--kafka-token-hook .* must be set"),
        ({"kafka_key_file": "key"}, "needs --kafka-cert-file"),
        ({"redis_ca_file": "ca"}, "must start with rediss://"),
        ({"redis_password_file": SECRET}, "--redis-password-file .* No such file"),
        ({"redis_password_file": "/dev/null"}, "is empty"),
        ({"redis_password_file": __file__, "redis_password": SECRET}, "keep one"),
    ],
)
def test_credentials_that_are_not_whole_are_refused(given, cause):
    with pytest.raises(UsageError, match=cause) as refused:
        load_settings(**given)
    assert "hunter2" not in str(refused.value)


def test_no_flag_takes_a_secret(closed_address):
    for option in [*(f"{flag(name)}=hunter2" for name in SECRETS), f"--redis=redis://:hunter2@{closed_address}"]:
        result = CliRunner().invoke(app, ["worker", "absent:tools", option])
        assert result.exit_code == 2
        assert option.partition("=")[0] in result.output
        assert "hunter2" not in result.output
