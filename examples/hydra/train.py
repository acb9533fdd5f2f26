"""A regression on the diabetes data, by gradient descent, with its settings in conf/."""

import csv
import logging
import pickle
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from sklearn.datasets import load_diabetes
from sklearn.metrics import mean_squared_error
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import scale

log = logging.getLogger(__name__)


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg):
    x, y = map(scale, load_diabetes(return_X_y=True))
    sizes = list(cfg.model.hidden)
    model = MLPRegressor(hidden_layer_sizes=sizes, alpha=cfg.model.l2, random_state=cfg.seed, **cfg.optimizer)
    folder = Path(HydraConfig.get().runtime.output_dir)
    with open(folder / "history.csv", "w", newline="", buffering=1) as file:
        history = csv.writer(file)
        history.writerow(["epoch", "train_loss", "val_mse"])
        for epoch in range(cfg.epochs):
            model.partial_fit(x[:320], y[:320])
            history.writerow([epoch, model.loss_, mean_squared_error(y[320:], model.predict(x[320:]))])
    (folder / "model.pkl").write_bytes(pickle.dumps(model))
    log.info("Saved the model in %s", folder)


if __name__ == "__main__":
    main()
