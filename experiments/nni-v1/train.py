"""Gradient descent with momentum down a narrow valley, written for NNI."""

import time

import nni

params = {"lr": 0.01, "momentum": 0.0, **nni.get_next_parameter()}
curvatures, position, velocity = (1, 25), [1.0, 1.0], [0.0, 0.0]
for _epoch in range(20):
    for axis, curvature in enumerate(curvatures):
        velocity[axis] = params["momentum"] * velocity[axis] - params["lr"] * curvature * position[axis]
        position[axis] += velocity[axis]
    loss = sum(curvature * position[axis] ** 2 for axis, curvature in enumerate(curvatures)) / 2
    nni.report_intermediate_result(loss)
    time.sleep(0.02)  # an epoch takes time, which early stopping saves
nni.report_final_result(loss)
