"""Trains a tiny BERT to tell whether a sequence has more low tokens than high ones, with Hugging Face's Trainer."""

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)


def examples(count, seed):
    tokens = torch.randint(1, 21, (count, 7), generator=torch.Generator().manual_seed(seed))
    return [{"input_ids": row, "labels": int((row <= 10).sum() > 3)} for row in tokens]


def main():
    [args] = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
    set_seed(args.seed)
    config = BertConfig(vocab_size=21, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    model = BertForSequenceClassification(config)
    trainer = Trainer(model, args, train_dataset=examples(64, seed=0), eval_dataset=examples(32, seed=1))
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
