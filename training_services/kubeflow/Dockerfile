# An image for PyTorchJob and TrainJob trials. For a TFJob: --build-arg BASE=tensorflow/tensorflow:2.18.0-gpu
# Trialyard brings its runner and your code, so only the trial's own libraries go here.
ARG BASE=pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
FROM ${BASE}
RUN pip install --no-cache-dir scikit-learn
