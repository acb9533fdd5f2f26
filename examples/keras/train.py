"""A small classifier of handwritten digits, with Keras and click."""

import click
import keras
from sklearn.datasets import load_digits


@click.command()
@click.option("--learning-rate", default=0.001)
@click.option("--units", default=32)
@click.option("--activation", type=click.Choice(["relu", "tanh"]), default="relu")
@click.option("--epochs", default=8)
@click.option("--seed", default=7)
def main(learning_rate, units, activation, epochs, seed):
    keras.utils.set_random_seed(seed)
    images, labels = load_digits(return_X_y=True)
    model = keras.Sequential([keras.layers.Dense(units, activation), keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(learning_rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(images / 16, labels, batch_size=512, epochs=epochs, validation_split=0.25)
    model.save("model.keras")


if __name__ == "__main__":
    main()
