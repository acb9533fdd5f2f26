"""Credentials do not travel with the code."""

import json

import pytest

from trialyard.services.snapshot import Snapshot

KEY = f"-----BEGIN PRIVATE KEY-----\n{'MIIEvQ' * 11}\n-----END PRIVATE KEY-----\n"
CREDENTIALS = {
    **dict.fromkeys([".env", "app/.env.production", ".netrc", ".aws/credentials", ".aws/config", "kaggle.json"], ""),
    "certs/server": KEY,
    "old.pem": KEY.replace("-\nM", "-\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A\n\nM"),
    "project-1234.json": json.dumps({"type": "service_account", "private_key": KEY}),
    "prod.env": "DB_PASSWORD=swordfish\n",
}
CODE = {
    ".env.example": "API_KEY=\n",
    "sizes.env": "MAX_TOKENS=512\n",
    "credentials.py": "HEADER = '-----BEGIN PRIVATE KEY-----'\n",
    "ca.pem": KEY.replace("PRIVATE KEY", "CERTIFICATE"),
    "tokenizer.json": '{"unk_token": "a1b2c3d4e5f6"}',
}


@pytest.mark.parametrize(
    ("rules", "sent"),
    [
        ("", []),
        ("*\n!*/\n!*\n!app/\n!certs/**", []),
        ("!.env\n!/certs/server", [".env", "certs/server"]),
        ("!.aws/\n!*.pem", [".aws/config", ".aws/credentials", "old.pem"]),
    ],
)
def test_credentials_stay_unless_an_ignore_file_names_them(yard, rules, sent):
    for name, text in {**CREDENTIALS, **CODE, ".nniignore": rules}.items():
        yard.file(name, text)
    snapshot = Snapshot(yard.project, 10)
    assert snapshot.left_out == {name: "credentials" for name in CREDENTIALS if name not in sent}
    assert all(name in snapshot.describe() for name in snapshot.left_out)
