"""The loggers of Lightning, Keras and Hugging Face, and pandas, followed while they train."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.runner.following import Following
from tests.yard import wait_for

pytestmark = pytest.mark.stack

# After each epoch it prints the true loss, and waits for a line. All run in one process, as the imports take long.
SCRIPT = """
import json, sys
import keras, lightning, pandas, torch, transformers
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

x = torch.randn(24, 2)

def show(writer, loss):
    print("\\nTRUTH", json.dumps([writer, float(loss)]), flush=True)
    sys.stdin.readline()

class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
    def training_step(self, batch):
        self.log("train_loss", loss := self.layer(batch).square().mean(), on_epoch=True)
        return loss
    def validation_step(self, batch):
        self.log("val_loss", self.layer(batch).square().mean())
    def on_train_epoch_end(self):
        show("lightning", self.trainer.callback_metrics["val_loss"])
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

loader = torch.utils.data.DataLoader(x, batch_size=4)
lightning.Trainer(
    max_epochs=3, logger=[CSVLogger("."), TensorBoardLogger("boards")], log_every_n_steps=2, accelerator="cpu",
    callbacks=[lightning.pytorch.callbacks.LearningRateMonitor()], enable_checkpointing=False,
    enable_progress_bar=False, enable_model_summary=False,
).fit(Module(), loader, loader)

history = []
def rewrite(epoch, logs):
    history.append(dict(logs))
    pandas.DataFrame(history).to_csv("history.csv")
    show("keras", logs["val_loss"])

model = keras.Sequential([keras.layers.Dense(2)])
model.compile("sgd", "mse")
callbacks = [keras.callbacks.CSVLogger("keras.csv"), keras.callbacks.LambdaCallback(on_epoch_end=rewrite)]
model.fit(x, x, epochs=3, validation_data=(x, x), callbacks=callbacks, verbose=0)

class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}

class Show(transformers.TrainerCallback):
    def on_evaluate(self, *_, metrics, **__):
        show("transformers", metrics["eval_loss"])

data = [{"x": row, "labels": row} for row in x]
arguments = transformers.TrainingArguments(
    "out", num_train_epochs=1.5, per_device_train_batch_size=4, eval_strategy="steps", eval_steps=3, logging_steps=2,
    learning_rate=0.1, report_to="tensorboard", save_strategy="no", use_cpu=True,
)
transformers.Trainer(Model(2, 2), arguments, train_dataset=data, eval_dataset=data, callbacks=[Show()]).train()
"""

SOURCES = [
    ("lightning", "val_loss", {"csv": "lightning_logs/*/metrics.csv", "step": "epoch"}),
    ("lightning", "val_loss", {"tensorboard": "boards", "step": "epoch"}),
    ("keras", "val_loss", {"csv": "keras.csv"}),
    ("keras", "val_loss", {"csv": "history.csv"}),
    ("transformers", "eval/loss", {"tensorboard": "out/runs", "step": "epoch"}),
    ("transformers", "eval_loss", {"jsonl": "-", "step": "epoch"}),
]


def test_each_point_is_read_before_the_next_epoch_begins(tmp_path, monkeypatch):
    if not all(map(find_spec, ("keras", "lightning", "transformers", "tensorboard"))):
        pytest.skip("needs Keras, Lightning and Transformers: run .ci/stacks")
    for name, value in {"KERAS_BACKEND": "torch", "KERAS_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
    trials = [(writer, name, Following(tmp_path, source, judged=[name])) for writer, name, source in SOURCES]
    truth = {writer: {} for writer, _, _ in SOURCES}

    def agrees(writer, name, trial):
        trial.reports.read_files()
        return trial.curve(name) == pytest.approx(truth[writer], rel=1e-3)  # Hugging Face prints four digits.

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True, bufsize=1, **pipes) as script:
        for line in script.stdout:
            print(line, end="")
            trials[-1][2].print(line)
            if line.startswith("TRUTH"):
                writer, loss = json.loads(line[5:])
                count = len(truth[writer])
                truth[writer][(count + 1) / 2 if writer == "transformers" else count] = loss
                wait_for(lambda: all(agrees(*one) for one in trials), f"the curves of {writer}")
                script.stdin.write("\n")
    assert script.returncode == 0
    for writer, name, trial in trials:
        assert (len(truth[writer]), trial.end().notes) == (3, [])
        assert agrees(writer, name, trial)
