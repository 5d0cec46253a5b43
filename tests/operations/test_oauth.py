"""The client's credentials at a token endpoint."""

import pytest

from driftwell.pipeline.kafka.oauth import TokenError, TokenSource
from driftwell.pipeline.settings import Settings
from tests.operations import tokens


def fetch_token(server, secret):
    login = {"oauth_client_id": "admin", "oauth_client_secret": secret, "oauth_scope": "kafka"}
    return TokenSource(Settings(tls=False, oauth_token_url=server.url, **login)).current()[0]


@pytest.mark.parametrize("secret", ["a+b/c=", "100%25 sure:&", "пароль"])
@pytest.mark.parametrize("decodes_credentials", [True, False])
def test_a_secret_with_reserved_characters_is_accepted(secret, decodes_credentials):
    with tokens.endpoint(secret, 600, decodes_credentials) as server:
        assert fetch_token(server, secret).count(".") == 2
        with pytest.raises(TokenError, match=r"^oauth_token_url answers with HTTP status 401$"):
            fetch_token(server, secret + "+wrong")
