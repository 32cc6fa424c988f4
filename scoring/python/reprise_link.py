"""The link between the tests and the candidate: each side asks, and answers while it waits.

The judge's side trusts nothing that it receives. A message is JSON, from which it builds only the
kinds in reprise_kinds and reprise_objects, and reprise_access limits what the candidate may ask.
"""

import _thread
import json
import os
import sys
from typing import Any, Callable, Dict, List, NoReturn, Tuple

from reprise_handles import is_theirs
from reprise_table import Table

LINK = 4
MAX_MESSAGE = 1 << 28
# Beyond this many messages or bytes, the link itself may use up much of the time limit.
MANY_MESSAGES, MANY_BYTES = 2000, 1 << 20
# Calls that go back and forth take several frames each. From this depth on, the recursion limit allows for them.
DEEP, DEEP_LIMIT = 20, 8000
# Starts a line of the judge's output that says how isolation may have changed the verdict.
APART = "\x1eapart: "

# What json.dumps and json.loads come down to.
encode_json = vars(json.encoder)["c_make_encoder"](
    None, None, json.encoder.encode_basestring, None, ":", ",", False, False, True
)
scan_json = vars(json.JSONDecoder())["scan_once"]


class Link:
    """One side of the link: the judge's if it is wary.

    lost is called when the other side is gone, and lending with each object that is handed over as a
    handle. asked_classes holds the mirrors of the classes that the task asks for, and vouched those of
    their instances that the tests made, and that the candidate has not since given as an answer.
    """

    table: Table

    def __init__(self, wary: bool, operations: Dict[str, Callable[..., Any]], lost: Callable[[str], NoReturn]) -> None:
        self.wary, self.operations, self.lost = wary, operations, lost
        self.lending: Callable[[Any], None] = lambda _: None
        self.incoming = self.outgoing = LINK
        self.lock = _thread.RLock()  # type: ignore[attr-defined,unused-ignore]
        # What has been read beyond the last message.
        self.ahead = b""
        self.messages = self.bytes = self.depth = 0
        self.apart = ""
        self.asked_classes: List[type] = []
        self.vouched: Dict[int, Any] = {}
        Table(self)

    def note(self, reason: str) -> None:
        """Says at once that isolation may matter, since the time limit leaves no last word."""
        if self.wary and not self.apart:
            self.apart = f"{APART}{' '.join(reason[:200].split())}\n"
            os.write(2, self.apart.encode("utf-8", "replace"))

    def vouch(self, value: Any) -> None:
        if is_theirs(value) and type(value) in self.asked_classes:
            self.vouched[id(value)] = value

    def send(self, verb: str, values: List[Any], arguments: List[int]) -> None:
        try:
            text = "".join(encode_json([verb, *self.table.pack(values, arguments)], 0))
        except Exception as error:
            self.note("a value could not cross")
            self.lost(f"a value could not be sent: {error!r:.200}")
        data = text.encode("utf-8", "surrogatepass")
        data = len(data).to_bytes(4, "big") + data
        self.bytes += len(data)
        try:
            sent = os.write(self.outgoing, data)
            while sent < len(data):
                sent += os.write(self.outgoing, memoryview(data)[sent:])
        except OSError:
            self.lost("the candidate exited")

    def read(self, size: int) -> bytes:
        """Returns fewer bytes only at the end."""
        pieces, have = [self.ahead], len(self.ahead)
        while have < size:
            piece = os.read(self.incoming, min(max(size - have, 448), 1 << 20))
            if not piece:
                break
            pieces.append(piece)
            have += len(piece)
        data = b"".join(pieces)
        self.ahead = data[size:]
        return data[:size]

    def receive(self) -> Tuple[str, List[Any], List[int]]:
        """Returns a verb, its values, and the numbers of the objects among them."""
        try:
            size = int.from_bytes(self.read(4), "big")
            self.bytes += size
            if self.bytes > MANY_BYTES or self.messages > MANY_MESSAGES:
                self.note("much crossed between the processes, which takes time")
            if not 0 < size <= MAX_MESSAGE:
                self.lost("the candidate sent too much" if size else "the candidate exited")
            verb, written, nodes, dropped = scan_json(self.read(size).decode("utf-8", "surrogatepass"), 0)[0]
            numbers = [part[0] for part in written if type(part) is list]
            return str(verb), self.table.unpack(written, nodes, dropped), numbers
        except OSError:
            self.lost("the candidate exited")
        except Exception as error:
            self.note("a value could not cross")
            self.lost(f"the candidate sent something unreadable: {error!r:.200}")

    def call(self, function: Any, args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> Any:
        return self.ask("call", function, len(args), *args, *kwargs, *kwargs.values())

    def ask(self, verb: str, *args: Any) -> Any:
        with self.lock:
            if self.table.busy:
                raise RuntimeError("an object of the other process was used while a value was being copied")
            self.messages += 1
            self.send(verb, list(args), [])
            return self.wait(args)

    def wait(self, args: Tuple[Any, ...] = ()) -> Any:
        """Returns the other side's answer, and meanwhile does what it asks."""
        while True:
            verb, values, numbers = self.receive()
            if verb == "value":
                if self.vouched:
                    self.doubt(values[0])
                return values[0]
            if verb == "argument":
                return args[values[0]] if type(args[values[0]]) in (str, int, float) else None
            if verb == "error":
                raise values[0]
            self.messages += 1
            self.depth += 1
            if self.depth == DEEP:
                sys.setrecursionlimit(max(sys.getrecursionlimit(), DEEP_LIMIT))
            try:
                self.send(*self.carry_out(verb, values), numbers)
            finally:
                self.depth -= 1

    def doubt(self, answer: Any, depth: int = 0) -> None:
        """An object that the candidate gives as an answer is no longer the tests' own."""
        self.vouched.pop(id(answer), None)
        if type(answer) in (list, tuple, dict) and depth < 4:
            for part in answer.values() if type(answer) is dict else answer:
                self.doubt(part, depth + 1)

    def carry_out(self, verb: str, values: List[Any]) -> Tuple[str, List[Any]]:
        """Returns the answer to a request. It empties values, so that what nobody has kept is forgotten."""
        try:
            result = self.operations[verb](*values)
            if type(result) in (str, int, float):  # These have no number by which to keep their identity.
                for index, value in enumerate(values):
                    if value is result:
                        return "argument", [index]
            return "value", [result]
        except BaseException as error:
            return "error", [error]
        finally:
            values.clear()

    def serve(self, answer: Tuple[str, List[Any]]) -> NoReturn:
        """Gives a first answer, and then one to each request. Other threads may ask while it works on one."""
        numbers: List[int] = []
        while True:
            with self.lock:
                self.send(*answer, numbers)
                del answer
                verb, values, numbers = self.receive()
            answer = self.carry_out(verb, values)
