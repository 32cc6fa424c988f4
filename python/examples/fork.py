"""Tries three commands from one state, each in a fork of its own.

reprise serve python/examples/shell &
python python/examples/fork.py
"""

import reprise

with reprise.Client() as client, client.open("shell", "count-lines") as episode:
    print(episode.task.instruction)
    episode.step("cat data/* > all.txt")
    commands = ["wc -c < all.txt > answer.txt", "wc -l < all.txt > answer.txt", "ls data | wc -l > answer.txt"]
    for command, fork in zip(commands, episode.fork(len(commands)), strict=True):
        fork.step(command)
        print(fork.grade(final=True).verdict, command)
