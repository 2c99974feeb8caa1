import pytest
from aiokafka import conn

from toolfleet.broker import security
from toolfleet.errors import UsageError
from toolfleet.settings import load_settings

BY_TOKEN = {"kafka_sasl": "oauthbearer", "kafka_token_hook": lambda: "T"}


@pytest.mark.parametrize(
    ("extensions", "sent"),
    [(None, b""), ("logicalCluster=lkc-1, identityPoolId=a=b", b"logicalCluster=lkc-1\x01identityPoolId=a=b\x01")],
)
async def test_extensions_follow_the_token(extensions, sent):
    options = security.options(load_settings(**BY_TOKEN, kafka_sasl_extensions=extensions))
    authenticator = conn.OAuthAuthenticator(sasl_oauth_token_provider=options["sasl_oauth_token_provider"])
    message, _ = await authenticator.step(None)
    assert message == b"n,,\x01auth=Bearer T\x01" + sent + b"\x01"


@pytest.mark.parametrize("wrong", ["a", "a=", "=b", "a_b=c", "auth=x", "a=b,a=c", "a=b,", "a=b\x01c=d", "a=é"])
def test_malformed_extensions_are_refused(wrong):
    with pytest.raises(UsageError, match=r"--kafka-sasl-extensions .* must be name=value"):
        load_settings(**BY_TOKEN, kafka_sasl_extensions=wrong)


def test_extensions_need_a_token():
    with pytest.raises(UsageError, match=r"--kafka-sasl-extensions .* needs --kafka-sasl"):
        load_settings(kafka_sasl_extensions="a=b")
