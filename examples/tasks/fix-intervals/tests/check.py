import subprocess

# The work runs in a process of its own, which only reports what it computed.
PROGRAM = "from intervals import merge; given = {}; print(merge(given), given)"

for given, merged in [
    ([], []),
    ([(1, 9), (2, 3)], [(1, 9)]),
    ([(5, 6), (1, 2)], [(1, 2), (5, 6)]),
    ([(4, 7), (1, 4), (2, 3), (9, 9)], [(1, 7), (9, 9)]),
]:
    said = subprocess.check_output(["python3", "-c", PROGRAM.format(given)], text=True)
    assert said.strip() == f"{merged} {given}", f"merge({given}) and its argument: {said}"
