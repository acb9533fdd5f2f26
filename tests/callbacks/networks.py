"""Trials with Lightning and Transformers. Each case returns, for some metrics, the right value and curve.

The models learn nothing. Their validation losses are those of `LOSSES`, in turn.
"""

import os
import pickle

import cases
import lightning.pytorch
import pytorch_lightning
import torch
import transformers
from torch.utils.data import DataLoader, IterableDataset

from trialyard import trial
from trialyard.callbacks import LightningCallback, TransformersCallback

LOSSES = [5.0, 2.0, 3.0, 4.0, 6.0, 7.0]
SANITY, TEST = 100.0, 0.5
DATA = torch.ones(8, 1)


def at(steps, values=LOSSES):
    return [list(point) for point in zip(steps, values, strict=False)]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(DATA)


class Steps:
    """The methods of a LightningModule of either package."""

    def __init__(self, validations=0):
        super().__init__()
        self.layer, self.validations = torch.nn.Linear(1, 1), validations

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch):
        self.log("train_loss", 10.0 + self.current_epoch, on_step=False, on_epoch=True, sync_dist=True)
        return self.layer(batch).sum()

    def on_train_epoch_end(self):
        self.log("late", float(self.current_epoch))

    def validation_step(self, batch):
        loss = SANITY if self.trainer.sanity_checking else LOSSES[self.validations] + 10 * self.global_rank
        self.log_dict({"val_loss": loss, "val_acc": -loss, "constant": 1.0})

    def on_validation_end(self):
        self.validations += not self.trainer.sanity_checking

    def test_step(self, batch):
        self.log_dict({"val_loss": TEST, "test_loss": TEST})


class Module(Steps, lightning.pytorch.LightningModule):
    pass


class OldModule(Steps, pytorch_lightning.LightningModule):
    pass


def trainer(*callbacks, package=lightning.pytorch, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    callbacks = [pickle.loads(pickle.dumps(LightningCallback())), *callbacks]
    return package.Trainer(default_root_dir=trial.output_dir(), callbacks=callbacks, **quiet, **options)


def loaders(batch_size=4):
    return DataLoader(DATA, batch_size), DataLoader(DATA, 8)


def best_checkpoint(**options):
    return lightning.pytorch.callbacks.ModelCheckpoint(trial.output_dir(), monitor="val_loss", **options)


def lightning_keeps_the_last_model_and_is_then_tested():
    trainer(package=pytorch_lightning, max_epochs=3).fit(model := OldModule(), *loaders())
    trainer(package=pytorch_lightning).test(model, DataLoader(DATA), verbose=False)
    return {
        "val_loss": [3, at([1, 2, 3])],
        "constant": [1, at([1, 2, 3], [1, 1, 1])],
        "train_loss": [12, at([1, 2, 3], [10, 11, 12])],
        "late": [2, at([1, 2, 3], [0, 1, 2])],
        "test_loss": [TEST, []],
    }


def lightning_validates_twice_in_an_epoch_and_stops_early():
    stopping = lightning.pytorch.callbacks.EarlyStopping("val_loss", patience=2)
    trainer(stopping, best_checkpoint(), max_epochs=9, val_check_interval=0.5).fit(Module(), *loaders(batch_size=1))
    return {"val_loss": [2, at([0.5, 1, 1.5, 2])], "epoch": [1, None], "train_loss": [10, at([1, 2], [10, 11])]}


def lightning_validates_every_other_epoch():
    trainer(max_epochs=5, check_val_every_n_epoch=2).fit(Module(), *loaders())
    return {"val_loss": [2, at([2, 4])]}


def lightning_resumes_and_never_beats_its_best():
    if os.environ["TRIALYARD_ATTEMPT"].endswith(".1"):
        latest = lightning.pytorch.callbacks.ModelCheckpoint(trial.output_dir(), "latest")
        trainer(best_checkpoint(), latest, max_epochs=3).fit(Module(), *loaders())
        raise SystemExit(1)
    again = trainer(best_checkpoint(), max_epochs=5)
    again.fit(Module(validations=3), *loaders(), ckpt_path=f"{trial.output_dir()}/latest.ckpt")
    return {"val_loss": [2, at([1, 2, 3, 4, 5])], "val_acc": [-2, None]}


def lightning_with_a_budget_of_steps():
    trainer(max_steps=6, val_check_interval=3, check_val_every_n_epoch=None).fit(Module(), *loaders())
    return {"val_loss": [2, at([3, 6])]}


def lightning_without_a_length():
    trainer(max_epochs=2).fit(Module(), DataLoader(Stream(), 4), loaders()[1])
    return {"val_loss": [2, at([1, 2])]}


def lightning_validates_before_and_after_a_fit_that_does_not():
    trainer().validate(model := Module(), loaders()[1], verbose=False)
    trainer(max_epochs=1).fit(model, loaders()[0])
    trainer().validate(model, loaders()[1], verbose=False)
    return {"val_loss": [2, []]}


def lightning_on_two_ranks():
    ranks = trainer(best_checkpoint(), max_epochs=3, devices=2, strategy="ddp_fork")
    ranks.fit(model := Module(), *loaders(batch_size=2))
    trainer().test(model, DataLoader(DATA), verbose=False)
    return {"val_loss": [2, at([1, 2, 3])], "train_loss": [11, at([1, 2, 3], [10, 11, 12])]}


def lightning_outside_a_trial():
    del os.environ["TRIALYARD_REPORTS"]
    trainer(checkpoint := best_checkpoint(), max_epochs=2).fit(Module(), *loaders())
    assert "LightningCallback" not in torch.load(checkpoint.best_model_path)["callbacks"]
    return {}


class Model(torch.nn.Module):
    def __init__(self, losses):
        super().__init__()
        self.layer, self.losses = torch.nn.Linear(1, 1), iter(losses)

    def forward(self, x, labels):
        output = self.layer(x)
        return {"loss": output.sum() * 0 + (1 if self.training else next(self.losses)), "logits": output}


def hugging_face(losses, batch_size=4, **options):
    arguments = transformers.TrainingArguments(
        trial.output_dir(),
        per_device_train_batch_size=batch_size,
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
        **options,
    )
    rows = [{"x": x, "labels": x} for x in DATA]
    callbacks = [TransformersCallback()]
    return transformers.Trainer(Model(losses), arguments, train_dataset=rows, eval_dataset=rows, callbacks=callbacks)


def transformers_keeps_the_last_model_and_is_then_tested():
    options = {"eval_strategy": "steps", "eval_steps": 0.25, "eval_on_start": True, "logging_strategy": "epoch"}
    one = hugging_face([SANITY, *LOSSES[:4], TEST, TEST], batch_size=2, num_train_epochs=2, **options)
    one.train()
    one.evaluate()
    one.predict(one.eval_dataset)
    return {"eval_loss": [4, at([0.5, 1, 1.5, 2])], "loss": [1, at([1, 2], [1, 1])], "test_loss": [TEST, []]}


def transformers_resumes_and_loads_the_best_model():
    options = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    if os.environ["TRIALYARD_ATTEMPT"].endswith(".1"):
        hugging_face(LOSSES, num_train_epochs=3, **options).train()
        raise SystemExit(1)
    hugging_face(LOSSES[3:], num_train_epochs=5, **options).train(resume_from_checkpoint=True)
    return {"eval_loss": [2, at([1, 2, 3, 4, 5])], "epoch": [2, at(range(1, 6), range(1, 6))]}


def transformers_with_a_budget_of_steps():
    hugging_face(LOSSES, max_steps=6, eval_strategy="steps", eval_steps=3).train()
    return {"eval_loss": [2, at([3, 6])]}


def transformers_evaluates_only_before_and_after_training():
    one = hugging_face([SANITY, 3.0, TEST], num_train_epochs=1)
    one.evaluate()
    one.train()
    one.evaluate()
    one.evaluate(one.train_dataset)
    return {"eval_loss": [3, []]}


if __name__ == "__main__":
    cases.run(globals())
