"""Makes random changes under /churn if it is given a seed, and then describes all that is there."""

import contextlib
import mmap
import os
import random
import stat
import sys
import zlib

TOP = "/churn"
# These are the image's, so that deleting and changing them goes through the overlay.
FROM_IMAGE = ["/usr/bin/tac", "/usr/bin/nl", "/usr/bin/fold"]


def paths() -> list[str]:
    below = [f"{top}/{name}" for top, folders, files in os.walk(TOP) for name in folders + files]
    return sorted(below + [path for path in FROM_IMAGE if os.path.lexists(path)])


def rewrite(rng: random.Random, path: str, mapped: bool) -> None:
    """Changes bytes in place, and leaves the size and the times as they were."""
    before = os.stat(path)
    if not before.st_size:
        return
    at = rng.randrange(before.st_size)
    data = rng.randbytes(min(rng.choice([1, 5000]), before.st_size - at))
    with open(path, "r+b") as file:
        if mapped:
            with mmap.mmap(file.fileno(), 0) as memory:
                _ = memory[at : at + len(data)]  # After a read, the write causes no fault.
                memory[at : at + len(data)] = data
        else:
            os.pwrite(file.fileno(), data, at)
    if os.stat(path).st_mtime_ns != before.st_mtime_ns:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def change(rng: random.Random, kind: str) -> None:
    known = [path for path in paths() if not os.path.islink(path)]
    # Without root, the host's files can only be deleted.
    files = [path for path in known if os.path.isfile(path) and (kind == "delete" or os.stat(path).st_uid == 0)]
    folders = [path for path in known if os.path.isdir(path)]
    new = f"{rng.choice([TOP, *folders])}/{rng.getrandbits(32):x}"
    file = rng.choice(files) if files else ""
    if kind == "create" or not file:
        with open(new, "wb") as created:
            created.write(rng.randbytes(rng.choice([0, 10, 3000, 200_000])))
    elif kind == "append":
        with open(file, "ab") as grown:
            grown.write(rng.randbytes(rng.choice([1, 512, 70_000])))
    elif kind == "resize":
        os.truncate(file, rng.randrange(300_000))
    elif kind in ("rewrite", "mmap"):
        rewrite(rng, file, kind == "mmap")
    elif kind == "delete":
        os.remove(file)
    elif kind == "chmod":
        os.chmod(file, 0o600 | rng.getrandbits(9))
    elif kind == "xattr":
        with contextlib.suppress(OSError):  # Some file systems have none.
            if "user.note" in os.listxattr(file):
                os.removexattr(file, "user.note")
            else:
                os.setxattr(file, "user.note", rng.randbytes(8))
    elif kind == "mkdir":
        os.mkdir(new)
    elif kind == "symlink":
        os.symlink(file, new)
    elif kind == "link" and file.startswith(TOP):
        os.link(file, new)
    elif kind == "rename":
        source = rng.choice([file, *folders])
        if source.startswith(TOP) and not new.startswith(source + "/"):
            os.rename(source, new)


def describe(path: str) -> str:
    info = os.lstat(path)
    facts: list[object] = [path, oct(info.st_mode)]
    if stat.S_ISLNK(info.st_mode):
        facts += [os.readlink(path), info.st_mtime_ns]
    elif stat.S_ISDIR(info.st_mode):
        facts.append(info.st_mtime_ns)
    elif stat.S_ISREG(info.st_mode):
        with open(path, "rb") as file:
            facts += [info.st_size, info.st_mtime_ns, info.st_nlink, zlib.crc32(file.read())]
        with contextlib.suppress(OSError):
            facts.append(os.getxattr(path, "user.note").hex())
    return " ".join(map(str, facts))


def main() -> None:
    os.makedirs(TOP, exist_ok=True)
    kinds = ["create", "create", "append", "resize", "rewrite", "mmap", "delete"]
    kinds += ["chmod", "xattr", "mkdir", "symlink", "link", "rename"]
    for seed in sys.argv[1:]:
        rng = random.Random(int(seed))
        for kind in rng.sample(kinds, 8):
            change(rng, kind)
    print("\n".join(map(describe, paths())))


main()
