import math


def step(observation, action):
    """(next observation, reward)"""
    angle, speed = math.atan2(observation[1], observation[0]), observation[2]
    torque = 2 * max(-1.0, min(1.0, action))
    reward = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
    speed = max(-8.0, min(8.0, speed + 0.05 * (15 * math.sin(angle) + 3 * torque)))
    angle += 0.05 * speed
    return [math.cos(angle), math.sin(angle), speed], reward
