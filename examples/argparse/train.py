"""A small classifier of handwritten digits, in plain PyTorch."""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.003)
parser.add_argument("--batch-size", type=int, default=128)
parser.add_argument("--hidden", type=int, nargs="+", default=[32, 32], help="the width of each layer")
parser.add_argument("--optimizer", choices=["sgd", "adam"], default="sgd")
parser.add_argument("--bn", action="store_true", help="normalise each batch")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--out", default="model.pt")
args = parser.parse_args()

torch.manual_seed(args.seed)
images, labels = load_digits(return_X_y=True)
x, y = torch.tensor(images, dtype=torch.float32) / 16, torch.tensor(labels)
x_train, y_train, x_val, y_val = x[:1280], y[:1280], x[1280:], y[1280:]

layers = []
for inputs, outputs in zip([64, *args.hidden], args.hidden, strict=False):
    layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs) if args.bn else nn.Identity(), nn.ReLU()]
model = nn.Sequential(*layers, nn.Linear(args.hidden[-1], 10))
optimizer = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[args.optimizer](model.parameters(), lr=args.lr)

for epoch in range(1, args.epochs + 1):
    model.train()
    for batch in torch.randperm(len(x_train)).split(args.batch_size):
        loss = nn.functional.cross_entropy(model(x_train[batch]), y_train[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        accuracy = (model(x_val).argmax(1) == y_val).float().mean()
    print(f"Epoch {epoch}/{args.epochs} | train loss: {loss:.4f} | val accuracy: {accuracy:.4f}")

torch.save({"args": vars(args), "weights": model.state_dict()}, args.out)
