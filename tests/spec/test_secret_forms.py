"""Secrets that nobody has declared, and what only looks like one."""

import copy
import os
import subprocess

import pytest

from trialyard.errors import InputError
from trialyard.runner.attempt import pipelines
from trialyard.runner.metrics.reports import Reports
from trialyard.runner.preload import python_command
from trialyard.runner.secrets import masking
from trialyard.spec import command_secrets
from trialyard.spec.command import Command
from trialyard.spec.load import load_changed, load_data, load_file
from trialyard.spec.node import Node
from trialyard.spec.secrets import known_secrets, reveal_all

S = "q7Zx81mPw4Lk0bT5"
SPACE = {"x": {"_type": "choice", "_value": [1]}}


@pytest.mark.parametrize(
    "command",
    [
        f"HF_TOKEN={S} show $0; KEY={S} printenv KEY",
        f"export WANDB_API_KEY='{S}' && printenv WANDB_API_KEY",
        f"show --hf-token {S} --x {{{{x}}}}",
        f"show --hf_token \\\n {S}",
        f'show --apiKey="{S}" logger.wandb.api_key={S}b +auth.token={S}',
        f"show --password '{S} $HOME \"*' end",
        f"show --password {S}\\!x",
        f'show "token=" {S} "in three words"',
        f"show -H \"Authorization: Bearer {S}\" -H 'X-Api-Key: {S}'",
        f"show 'postgres://me:{S}@db/runs' \"https://host/path?token={S}&x=1\"",
        f"""show '{{"api_key": "{S}", "n": 1}}' "{{\\"token\\": \\"{S}\\"}}" """,
        f'bash -c \'TOKEN={S} printenv TOKEN\' && show "$(show --token "{S}")"',
        f"cat <<'END'\npassword=\"{S}\" $HOME\nEND",
        f"show curl -u me:{S} https://hooks.slack.com/services/T01/B02/{S}  # it's --token {S}",
        f'HF_TOKEN=${{UNSET:-{S}}} printenv HF_TOKEN; show "${{MY_API_KEY:-{S}}}"',
        f'show "--hf-token" "{S}" \'--password\' {S}',
        f'show --password "{S}\\$x\\`"',
        f"show --hf_token=\"start\"'{S}'",
        f"show wandb login {S}{S} hf_{S}{S}{S}",
    ],
)
def test_a_command_runs_as_written_without_holding_its_secret(command):
    def output(text, env):
        script = f"show() {{ printf '[%s]' \"$@\"; }}\n{text}"
        return subprocess.run(["bash", "-c", script], env=os.environ | env, capture_output=True, check=True).stdout

    text = copy.deepcopy(command_secrets.read(Node(command, key=("trialCommand",))))
    sent = Command(text, {"x"}).render({"x": "it's"})
    assert S[:6] not in text + sent + command_secrets.as_stored(text)
    assert command_secrets.revealed(text) == command
    expected = output(Command(command, {"x"}).render({"x": "it's"}), {})
    assert S.encode() in expected
    assert output(sent, reveal_all(command_secrets.variables(text))) == expected


@pytest.mark.parametrize(
    "command",
    [
        "train --max-tokens 512 --tokenizer bert --token 5 --tokens-per-batch 4096 --num_token 50257",
        "TOKENIZERS_PARALLELISM=false PWD=/work SSH_AUTH_SOCK=/tmp/ssh-X8aq2Lm9/agent.123 train",
        "train --key accuracy --sort-key val/top5_accuracy_ema --metric_key=eval_f1 KEY=loss --key valAccuracy",
        "train --key ~/.ssh/id_ed25519 --api-key-file k3y8a9b7c.txt --private-key certs/a1b2c3d4.pem",
        "GOOGLE_APPLICATION_CREDENTIALS=/home/u1234567/sa-8f3a9c2d.json train --credentials ./login",
        "train --pad_token '[PAD]' --eos-token '</s>' --instance_token sks --use_auth_token True --pass 2",
        'train --token $HF_TOKEN --api-key "${KEY}" --password=$(cat p) -H "Authorization: Bearer $T"',
        "train --token {{token}} --password-stdin --secret --verbose --token-dropout 0.1 --token_type word",
        "train --model sk-learn-random-forest-baseline git@host:a/b ssh://git@host:22/a x://me:$PASS@db",
        "train --metric-key metrics/mAP50-95 --lang_token eng_Latn --key resnet50v2 --sort_key eval_rougeL",
        "train --label_key cifar100fine --s3-key data/imagenet1k/train-00001.tar --key_dim 64x64x128",
        "train --token-type bpe32000 --low-pass butter4th --token word --pooling_token average",
        "train --trigger_token sksdog --credentials default --no-password data/train",
        f"train --model_key mobilenetv3large100 --key resnet50x16patch224bs256 --cache-key {S} --key a/{S}/b.tar",
        "docker run -u 1000:1000 image echo the bearer authentication failed",
    ],
)
def test_what_only_looks_like_a_secret_stays(command):
    assert type(command_secrets.read(Node(command))) is str


@pytest.mark.parametrize(
    "command",
    [
        "MY_KEY=supersecretvalue123",
        "--api-key 12345678",
        "WANDB_KEY=abcdefghijklmnopqrst",
        "--comet_token 123e4567-e89b-12d3-a456-426614174000",
        "--hf-token short",
    ],
)
def test_a_secret_need_not_look_random(command):
    assert command_secrets.read(Node(command, key=("trialCommand",))).endswith(("=***", " ***"))


def test_an_issued_token_is_masked_under_any_name_and_an_escaped_one_as_the_trial_gets_it():
    env = {"MINE": f"hf_{S}{S}", "REPO": f"https://ghp_{S}{S}@github.com/x/y", "TRIALYARD_SECRET_1": f"a\\${S}"}
    assert masking.of_environment(env).text(f"hf_{S}{S} ghp_{S}{S} a${S}") == "*** *** ***"


def test_a_password_that_is_a_word_is_masked_only_in_logs():
    secrets = masking.of_environment({"MLFLOW_DB": "postgresql://me:mlflow@db", "PGPASSWORD": "postgres"})
    assert secrets.metrics({"mlflow_time": 1, "db": "postgres"}) == {"mlflow_time": 1, "db": "postgres"}
    assert secrets.text("me:mlflow") == "me:***"


def test_the_manager_knows_the_env_file_and_spares_the_metrics_that_judge_trials(tmp_path):
    (tmp_path / ".env").write_text(f"API_KEY = {S}\n")
    keys = {"trialCommand": "t --password mAP50x95 --api-key bleu4gram", "trialCodeDirectory": str(tmp_path)}
    keys |= {"objective": {"metric": "mAP50x95", "mode": "maximize"}, "metricConstraints": ["val_bleu4gram > 1"]}
    secrets = known_secrets(load_data({**keys, "searchSpace": SPACE}).spec)
    assert list(map(secrets.name, ["mAP50x95", "val_bleu4gram", S])) == ["mAP50x95", "val_bleu4gram", "***"]
    assert secrets.text("bleu4gram") == "***"


def test_only_the_secrets_of_an_environment_are_masked(tmp_path):
    (tmp_path / ".env").write_text('LEVEL=verbose\nexport OPENAI_API_KEY="from-the-file"\n')
    harmless = {
        "PWD": str(tmp_path),
        "OLDPWD": "/work/a8f3k2m9x1",
        "SSH_AUTH_SOCK": "/tmp/ssh-X8aq2Lm9/agent.123",
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_TOKENS": "1000000",
        "SORT_KEY": "accuracy",
        "HF_TOKEN_PATH": "/home/me/token",
        "TLS_PRIVATE_KEY": "/etc/ssl/a1b2c3d4",
        "XDG_SESSION_ID": "a8f3k2m9x1",
    }
    secret = {"WANDB_API_KEY": "swordfish", "WANDB_KEY": S, "https_proxy": "http://me:p%40ssword@proxy"}
    secret["AWS_SECRET_ACCESS_KEY"] = f"/{S}/{S}+{S}"
    found = {value.decode() for value in masking.of_environment(harmless | secret).values}
    assert found == {"from-the-file", "swordfish", S, "p%40ssword", "p@ssword", secret["AWS_SECRET_ACCESS_KEY"]}


def test_masking_changes_no_result(tmp_path):
    env = {"DB_PASSWORD": "123456", "METRIC_KEY": "accuracy", "A_TOKEN": "validation", "B_TOKEN": S}
    secrets, events = masking.of_environment(env, ["METRIC_KEY"], ["validation_loss"]), []
    reports = Reports("a.1", str(tmp_path), "", [], events.append, secrets=secrets)
    kept = '"accuracy": 0.123456, "n": 123456, "validation_loss": 1, "pad_token": "<pad>", "by": "accuracy"'
    reports.read_output(f'trialyard: {{{kept}, "long": "{"x" * 994}{S}", "of {S}": 2}}\n'.encode())
    assert events[0]["values"] == {
        **{"accuracy": 0.123456, "n": 123456, "validation_loss": 1, "pad_token": "<pad>", "by": "accuracy"},
        **{"long": "x" * 994 + "***", "of ***": 2},
    }


def test_a_command_with_a_secret_can_still_be_preloaded_and_has_its_pipelines_checked():
    text = command_secrets.read(Node(f"python t.py --token {S}"))
    env = reveal_all(command_secrets.variables(text))
    assert python_command.parse(Command(text, set()).render({}), env)[1] == ["--token", S]
    text = command_secrets.read(Node(f"false --token {S} $(true) | tee /dev/null"))
    assert subprocess.run(pipelines.shell_argv(Command(text, set()).render({}))).returncode == 1


def test_a_stored_command_finds_its_secret_again(tmp_path):
    def write(command):
        file.write_text(f"trialCommand: {command}\nsearchSpace: {SPACE}\n")

    file = tmp_path / "e.yml"
    write(f"train --token {S} --password one-two")
    stored = load_file(file).spec.to_store()
    write(f"train --fast --password three-four --token {S}2")
    command = load_changed(stored, []).spec.trial_command
    assert command_secrets.revealed(command) == f"train --token {S}2 --password three-four"
    write("train")
    with pytest.raises(InputError, match=r"trialCommand in .*e.yml no longer has its secret \(token\)"):
        command_secrets.revealed(command)


def test_a_command_from_python_is_asked_for_again():
    stored = load_data({"trialCommand": f"train --token {S}", "searchSpace": SPACE}).spec.to_store()
    assert S not in str(stored)
    with pytest.raises(InputError, match="Give it again: --set trialCommand="):
        command_secrets.revealed(load_changed(stored, []).spec.trial_command)
