"""Writes the event files beside it: `python write.py WRITER FOLDER`. Each writer logs the same things in its own way.

They are from TensorFlow 2.22, PyTorch 2.13 and TensorBoard 2.22.
"""

import sys

import numpy as np

POINTS = [(1, 2.0), (3, 4.0), (2, 9.0)]


def tensorflow(folder):
    import tensorflow as tf

    with tf.summary.create_file_writer(folder).as_default():
        for step, value in POINTS:
            tf.summary.scalar("perf/time", value, step=step)
        tf.summary.text("note", "3.10", step=0)
        tf.summary.histogram("weights", [1.0], step=0, buckets=1)
        tf.summary.image("picture", np.zeros((1, 2, 2, 3)), step=0)
        for dtype in (tf.float64, tf.float16, tf.bfloat16, tf.int32, tf.int64):
            tf.summary.write(f"typed/{dtype.name}", tf.constant(-3, dtype), step=0)


def torch(folder, new_style=False):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder) as writer:
        for step, value in POINTS:
            writer.add_scalar("perf/time", value, step, new_style=new_style)
        writer.add_scalar("zero", 0, new_style=new_style, double_precision=new_style)
        writer.add_text("note", "3.10")
        writer.add_histogram("weights", np.ones(1), bins=1)


def tensorboard(folder):
    from tensorboard.summary import Writer

    writer = Writer(folder)
    for step, value in POINTS:
        writer.add_scalar("perf/time", value, step)
    writer.close()


WRITERS = {
    "tensorflow": tensorflow,
    "torch": torch,
    "torch-tensors": lambda x: torch(x, True),
    "tensorboard": tensorboard,
}

if __name__ == "__main__":
    WRITERS[sys.argv[1]](sys.argv[2])
