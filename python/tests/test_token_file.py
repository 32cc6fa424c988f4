"""The service's token, from a file that is rotated."""

from pathlib import Path

import httpx
import pytest

from reprise import RepriseError, _api


def test_each_request_has_the_token_that_the_file_holds(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    file = tmp_path / "token"
    monkeypatch.setenv("REPRISE_TOKEN_FROM_FILE", str(file))
    with pytest.raises(RepriseError, match="REPRISE_TOKEN_FROM_FILE: No such file"):
        _api.connection(None, None, None)
    file.write_text("first\n")
    echo = httpx.MockTransport(lambda request: httpx.Response(200, text=request.headers["Authorization"]))
    with httpx.Client(**_api.connection(None, None, None), transport=echo) as client:
        for content, sent in [("first\n", "first"), ("second\r\n", "second"), ("", "second")]:
            file.write_text(content)
            assert client.get("/").text == f"Bearer {sent}"
