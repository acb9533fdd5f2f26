"""Credentials do not travel with the code."""

import json

import pytest

from tests.yard import choice
from trialyard.services.snapshot import Snapshot, secret_sources
from trialyard.spec.load import load_data

KEY = f"-----BEGIN PRIVATE KEY-----\n{'MIIEvQ' * 11}\n-----END PRIVATE KEY-----\n"
CREDENTIALS = {
    **dict.fromkeys([".env", "app/.env.production", ".netrc", ".aws/credentials", ".aws/config", "kaggle.json"], ""),
    "certs/server": KEY,
    "old.pem": KEY.replace("-\nM", "-\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A\n\nM"),
    "project-1234.json": json.dumps({"type": "service_account", "private_key": KEY}),
    "prod.env": "DB_PASSWORD=swordfish\n",
    ".env~": "",
    ".docker/config.json": "{}",
    "spaced.env": "A=1\nWANDB_API_KEY = swordfish\n",
    "wandb_token": "0123456789abcdef" * 2 + "01234567\n",
    "env.sh": f"export HF_TOKEN=hf_{'aB3x' * 9}\n",
}
CODE = {
    ".env.example": "API_KEY=\n",
    ".env_vars.sh": "export OMP_NUM_THREADS=4\n",
    ".env-setup.py": "x = 1\n",
    "configs/.docker/Dockerfile": "FROM x\n",
    "special_token.txt": "<pad>",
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
    for name, text in {**CREDENTIALS, **CODE, ".trialyardignore": rules}.items():
        yard.file(name, text)
    snapshot = Snapshot(yard.project, 10)
    assert snapshot.left_out == {name: "credentials" for name in CREDENTIALS if name not in sent}
    assert all(name in snapshot.describe() for name in snapshot.left_out)


def test_a_file_that_holds_a_secret_is_named_with_its_source_and_the_way_to_send_it(yard):
    yard.file("train.py", "login('q7Zx81mPw4Lk')")
    spec = load_data({"trialCommand": "t --hf-token q7Zx81mPw4Lk", "searchSpace": {"x": choice(1)}}).spec
    said = Snapshot(yard.project, 10, secrets=secret_sources(spec)).describe()
    assert "train.py has the value of hf-token in trialCommand." in said
    assert "add !train.py to .trialyardignore" in said
