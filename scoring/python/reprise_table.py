"""The objects that both sides know, and the messages that keep the two copies of each alike.

None, booleans, text and most numbers cross as JSON has them. Anything else gets a number, crosses
once as a node, [number, kind, head, body], and is then written [number]. That keeps identity,
aliases and cycles. A message also has a node without a kind for each object that has changed, and
lists the objects that the sender no longer holds.
"""

from operator import is_
from sys import getrefcount
from typing import Any, Dict, List, Set

from reprise_kinds import Kind, Parts, class_of, nothing
from reprise_objects import HOME, Objects

# Python limits the decimal digits of a number, and is slow to write many.
LARGE = 1 << 1000
SIMPLE = frozenset([type(None), bool, str])
ATOMS = SIMPLE | {int, float}
ONLY_INT, ONLY_FLOAT = {int}, {float}
# Objects that a message does not lead to are searched for changes while there is credit, counted
# in parts. Without that limit a generator over a long list would take quadratic time.
FIRST_CREDIT, CREDIT_PER_MESSAGE, OBJECT_COST = 2_000_000, 500, 40
# Deeper objects are filled later, so that a long chain does not exhaust the stack.
MAX_DEPTH = 12
BOUND = Kind("bound", nothing, nothing)


class Entry:
    """A shared object. parts are what it held when it last crossed, or None before that."""

    __slots__ = ("kind", "lent", "parts", "value")
    value: Any
    kind: Kind
    parts: Any
    lent: bool


def same(old: Parts, new: Parts) -> bool:
    if len(old) != len(new):
        return False
    return all(map(is_, old, new)) or all(
        a is b or (type(a) is type(b) and type(a) in (str, int) and a == b) for a, b in zip(old, new)
    )


class Table:
    """One side's shared objects. The judge numbers its own evenly, and the candidate oddly.

    busy is set while a message is being made or read, when no other can be sent.
    """

    def __init__(self, link: Any) -> None:
        self.link = link
        self.busy = True
        self.entries: Dict[int, Entry] = {}
        self.numbers: Dict[int, int] = {}
        self.next = 0 if link.wary else 1
        self.credit = FIRST_CREDIT
        # The objects that the message being made leads to, in the order in which they were found.
        self.queue: List[int] = []
        self.seen: Set[int] = set()
        # The nodes that the message being read still holds, and bodies that are yet to be filled in.
        self.nodes: Dict[int, Any] = {}
        self.later: List[Any] = []
        link.table = self
        self.objects = Objects(link)
        self.busy = False

    def add(self, number: int, value: Any, kind: Kind, parts: Any) -> Entry:
        entry = self.entries[number] = Entry()
        entry.value, entry.kind, entry.parts, entry.lent = value, kind, parts, False
        self.numbers.setdefault(id(value), number)
        return entry

    def bind(self, index: int, value: Any) -> None:
        """Pairs an object of the prompt with the other side's. Neither is ever copied or changed."""
        self.add(-1 - index, value, BOUND, ())
        if isinstance(value, type):
            self.objects.prompt_classes.append(value)

    def is_lent(self, value: Any) -> bool:
        """Tells whether the tests have handed over an object, and not only its name."""
        number = self.numbers.get(id(value))
        if number is None or not self.entries[number].lent or self.entries[number].kind is self.objects.named:
            return False
        return not isinstance(value, type) or value.__module__ == HOME

    def refer(self, parts: Parts) -> Parts:
        """Returns parts as they are written, and queues the objects among them."""
        if len(parts) > 8:
            found = set(map(type, parts))
            if found <= SIMPLE or (found == ONLY_INT and -LARGE < min(parts) and max(parts) < LARGE):
                return parts
            if found == ONLY_FLOAT and sum(parts) * 0 == 0:  # A NaN equals only itself, so it needs a number.
                return parts
        written = []
        for part in parts:
            cls = type(part)
            if cls in SIMPLE or (cls is int and -LARGE < part < LARGE) or (cls is float and part - part == 0):
                written.append(part)
                continue
            number = self.numbers.get(id(part))
            if number is None:
                number = self.next
                self.next += 2
                kind = self.objects.by_type.get(cls) or self.objects.kind_of(part)
                self.add(number, part, kind, None).lent = kind in self.objects.lent
            if number not in self.seen:
                self.seen.add(number)
                self.queue.append(number)
            written.append([number])
        return written

    def revisit(self, parts: Parts) -> None:
        if not ATOMS.issuperset(map(type, parts)):
            for number in map(self.numbers.get, map(id, parts)):
                if number is not None and number not in self.seen:
                    self.seen.add(number)
                    self.queue.append(number)

    def describe(self, start: int, nodes: List[Any]) -> int:
        """Adds a node for each queued object that is new or has changed. Returns what that cost."""
        cost, queue = 0, self.queue
        while start < len(queue):
            number = queue[start]
            start += 1
            entry = self.entries[number]
            kind, old = entry.kind, entry.parts
            body = kind.body(entry.value) if kind.body else None
            if old is not None:
                cost += OBJECT_COST + len(old) + (len(old[-1]) >> 6 if old and type(old[-1]) is str else 0)
                self.revisit(old)
                if body is None or same(old, body):
                    continue
            head = kind.head(entry.value) if old is None else []
            entry.parts = head if body is None else body
            if body is not None:
                body = self.refer([*body, kind.hint(entry.value)] if kind.hint else body)
            nodes.append([number, kind.name if old is None else None, self.refer(head), body])
        return cost

    def release(self) -> List[int]:
        """Forgets the queued objects that only this table holds. Each comes before those that it holds."""
        dropped = []
        for number in self.queue:
            entry = self.entries[number]
            if getrefcount(entry.value) <= 2 and not entry.lent and number >= 0:
                dropped.append(number)
                self.forget(number)
        return dropped

    def forget(self, number: int) -> None:
        key = id(self.entries.pop(number).value)
        if self.numbers.get(key) == number:
            del self.numbers[key]

    def pack(self, values: Parts, arguments: List[int]) -> List[Any]:
        """Returns a message. arguments numbers the objects of the request that it answers."""
        self.busy = True
        self.queue = [number for number in dict.fromkeys(arguments) if number in self.entries]
        self.seen = set(self.queue)
        nodes: List[Any] = []
        written = self.refer(values)
        self.describe(0, nodes)
        self.credit += CREDIT_PER_MESSAGE
        if self.credit < 0:
            self.link.note("too many objects were shared to search them all for changes")
        elif len(self.entries) > len(self.queue):
            start = len(self.queue)
            self.queue += sorted(self.entries.keys() - self.seen)
            self.seen.update(self.queue)
            self.credit -= self.describe(start, nodes)
        message = [written, nodes, self.release()]
        self.busy = False
        return message

    def resolve(self, written: Parts, depth: int) -> Parts:
        if list not in map(type, written):
            return written
        parts = []
        for part in written:
            if type(part) is list:
                if part[0] in self.nodes:
                    self.build(self.nodes.pop(part[0]), depth + 1)
                part = self.entries[part[0]].value
            parts.append(part)
        return parts

    def build(self, node: List[Any], depth: int) -> None:
        number, name, head, body = node
        if name is None:
            entry = self.entries[number]
        else:
            if number < 0 or number % 2 == self.next % 2:
                raise ValueError(f"object {number} is not the sender's")
            kind = self.objects.kinds[name]
            self.nodes[number] = node  # A tuple in a cycle is made when the cycle comes back to it.
            head = self.resolve(head, depth)
            if self.nodes.pop(number, None) is None:
                return
            if number in self.entries:
                raise ValueError(f"object {number} exists")
            classes = self.objects.classes
            entry = self.add(number, kind.make(classes[name] if name in classes else class_of(name), *head), kind, head)
        if body is not None:
            if depth > MAX_DEPTH:
                self.later.append((entry, body))
                return
            try:
                self.fill(entry, body, depth)
            except (AttributeError, TypeError):  # In a cycle, a key may still lack what its hash is made from.
                self.later.append((entry, body))

    def fill(self, entry: Any, body: Parts, depth: int) -> None:
        entry.kind.fill(entry.value, self.resolve(body, depth))
        entry.parts = entry.kind.body(entry.value)

    def unpack(self, written: Parts, nodes: List[Any], dropped: List[int]) -> Parts:
        self.busy = True
        for node in nodes:
            self.nodes[node[0]] = node
        while self.nodes:
            self.build(self.nodes.popitem()[1], 0)
        while self.later:
            entry, body = self.later.pop(0)
            self.fill(entry, body, 0)
        values = self.resolve(written, 0)
        self.busy = False
        for number in dropped:
            self.forget(number)
        return values
