"""Barto, Sutton and Anderson's cart and pole, by Euler's method."""

import math


def step(state, action):
    x, v, theta, omega = state
    force = 10 if action else -10
    theta_acceleration = (
        9.8 * math.sin(theta) - math.cos(theta) * (force + 0.05 * omega**2 * math.sin(theta)) / 1.1
    ) / (0.5 * (4 / 3 - 0.1 * math.cos(theta) ** 2 / 1.1))
    acceleration = (force + 0.05 * (omega**2 * math.sin(theta) - theta_acceleration * math.cos(theta))) / 1.1
    state = [x + 0.02 * v, v + 0.02 * acceleration, theta + 0.02 * omega, omega + 0.02 * theta_acceleration]
    return state, abs(state[0]) > 2.4 or abs(state[2]) > math.pi / 15
