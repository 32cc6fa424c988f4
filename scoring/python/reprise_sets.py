"""Copies a set so that the copy iterates in the same order.

That order depends on the size of the set's table, and on what was added and removed before. So the
sender reads which slot each item has, and the receiver steers each item into the same one.
"""

import ctypes
from typing import Any, List, Set

# What a slot holds.
EMPTY, ITEM, REMOVED = ".", "o", "x"
SMALLEST = 8


def layout(value: Any) -> str:
    """Returns a character for each slot of a set or frozenset, from CPython's PySetObject."""
    _, used, mask, address = (ctypes.c_ssize_t * 4).from_address(id(value) + object.__basicsize__)
    if used != (set if isinstance(value, set) else frozenset).__len__(value):
        return ""
    table = (ctypes.c_ssize_t * (2 * mask + 2)).from_address(address)
    return "".join([EMPTY if not key else REMOVED if code == -1 else ITEM for key, code in zip(table[::2], table[1::2])])


class Filler:
    """Holds a slot, and equals nothing else."""

    def __init__(self, slot: int) -> None:
        self.slot = slot

    def __hash__(self) -> int:
        return self.slot


def arrange(target: Set[Any], items: List[Any], slots: str) -> None:
    """Makes target hold the items, in their order unless their hashes differ from the sender's."""
    set.clear(target)
    set.update(target, items)
    if layout(target) == slots and all(a is b for a, b in zip(set.__iter__(target), items)):
        return
    if slots.count(ITEM) != len(items):
        return
    # A set that is updated from a dict of n keys takes the first size above 2n.
    sizing = max(len(slots) // 4, 5) if len(slots) > SMALLEST else 0
    taken = [slot for slot, holds in enumerate(slots) if holds != EMPTY]
    spare = [slot for slot, holds in enumerate(slots) if holds == EMPTY][: max(sizing - len(taken), 0)]
    fillers = {slot: Filler(slot) for slot in taken + spare}
    set.clear(target)
    set.update(target, dict.fromkeys(list(fillers.values())[:sizing]))
    set.update(target, list(fillers.values())[sizing:])
    # An item takes the slot that was freed last, since no other has been freed.
    for slot, item in zip([slot for slot in taken if slots[slot] == ITEM], items):
        set.discard(target, fillers.pop(slot))
        set.add(target, item)
    for filler in fillers.values():
        set.discard(target, filler)


def frozen(cls: Any, slots: str, *items: Any) -> Any:
    """A frozenset cannot be steered, so this tries the ways in which one is usually made."""
    arranged: Set[Any] = set()
    arrange(arranged, list(items), slots)
    # Items in their first slot come first: they are those that displaced the others.
    places = [slot for slot, holds in enumerate(slots) if holds == ITEM]
    distance = {id(item): (slot - hash(item)) % len(slots) for slot, item in zip(places, items)}
    nearest = sorted(items, key=lambda item: distance.get(id(item), 0))
    for source in (arranged, items, nearest, dict.fromkeys(nearest), items[::-1]):
        result = frozenset.__new__(cls, source)
        if all(a is b for a, b in zip(frozenset.__iter__(result), items)):
            break
    return result
