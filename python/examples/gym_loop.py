"""Plays one episode through the Gymnasium interface.

reprise serve python/examples/shell &
python python/examples/gym_loop.py
"""

from reprise.gym import Env

with Env("shell") as env:
    observation, info = env.reset(seed=0)
    print(observation)
    for action in ["ls data", "cat data/* | wc -l > answer.txt", "submit"]:
        observation, reward, terminated, truncated, info = env.step(action)
        print(f"$ {action}\n{observation}reward {reward}, terminated {terminated}")
