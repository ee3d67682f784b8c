"""Assembly as a diff needs it: each line's shape, apart from the numbers of its registers and labels.

An allocator reuses registers, so a register's name says nothing about its value. What does is which instructions
can have written it last. Two listings with the same shapes, whose reads have the same writers, are the same program.
A register that this reading line by line could lose track of keeps its number, and so is compared by name.
Text that is not PTX has no registers or labels here, and so is compared as it stands.
"""

from __future__ import annotations

import heapq
import itertools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

_LABEL = re.compile(r"\s*([$%\w]+):(?!:)")
_INSTRUCTION = re.compile(r"\s*\{?\s*(@!?%?\w+\s+)?([a-z][\w.:]*)\s*")
_REGISTER_RANGE = re.compile(r"(%[A-Za-z_]+)<(\d+)>")
_REGISTER = re.compile(r"%[A-Za-z_]+[0-9]+\b")
#: One part of a vector, as in `%v1.x`: writing it leaves the other parts as they were.
_COMPONENT = re.compile(r"(%\w+)\.")
_ONE_STATEMENT = re.compile(r"[^;]*;[\s}]*")
#: Outside a line of its own, any of these leaves it unclear what runs next.
_HIDES_FLOW = re.compile(r"\b(bra|brx|ret|exit|trap)\b|[$%\w]:(?!:)")
_WORD = re.compile(r"[$%\w]+")
_FIRST_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[|[^,;]*")
#: These write no register even if their first operand is one.
_WRITES_NOTHING = re.compile(r"(bar|barrier)(?!.*\.red)\b|(brx|nanosleep|stackrestore|tcgen05\.dealloc)\b")
_ALSO_READS = re.compile(r"wgmma\b")
_STOPS = ("bra", "ret", "exit", "trap")

#: The lines that can have written a register last, or the line of a label.
Origin = frozenset[int]


@dataclass(slots=True)
class Line:
    text: str
    shape: str
    opcode: str = ""
    is_guarded: bool = False
    #: The registers and labels that it reads, and where each comes from.
    reads: list[str] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)


#: A write is known by its line and its place among that line's results, as one number.
WRITES_PER_LINE = 1024


class Listing:
    def __init__(self, text: str) -> None:
        texts = text.removesuffix("\n").split("\n") if text else []
        self.is_ptx = bool(re.search(r"^\s*\.(version|target|entry|visible)\b", text, re.MULTILINE))
        self.registers: Counter[str] = Counter()
        self._labels: dict[str, list[int]] = defaultdict(list)
        if not self.is_ptx:
            self.lines = [Line(each, each) for each in texts]
            return
        for number, each in enumerate(texts):
            if label := _LABEL.match(each):
                self._labels[label[1]].append(number)
            elif each.lstrip().startswith(".reg"):
                self.registers.update({prefix: int(count) for prefix, count in _REGISTER_RANGE.findall(each)})
        self._continuations: set[int] = set()
        self._pinned = self._find_pinned([each.partition("//")[0] for each in texts])
        self.lines = [self._parse(each, number) for number, each in enumerate(texts)]
        self._trace()

    def _find_pinned(self, codes: list[str]) -> set[str]:
        """The registers that keep their numbers. It also notes which lines continue a statement."""
        everything = set(_REGISTER.findall("\n".join(codes)))
        pinned = {name for name in everything if not self._is_declared(name)}
        is_open = False
        for number, code in enumerate(codes):
            label = _LABEL.match(code)
            code = code[label.end() if label else 0 :]
            is_instruction = bool(_INSTRUCTION.match(code))
            if is_open:
                self._continuations.add(number)
            if is_instruction and not is_open and _ONE_STATEMENT.fullmatch(code) and "/*" not in code:
                pinned.update(_COMPONENT.findall(code))
                continue
            is_unclear = "/*" in code or _HIDES_FLOW.search(code.replace("::", "").partition('"')[0])
            pinned |= everything if is_unclear else set(_REGISTER.findall(code))
            if is_open or is_instruction or "@" in code:
                is_open = ";" not in code
        return pinned

    def _is_declared(self, register: str) -> bool:
        prefix = register.rstrip("0123456789")
        return int(register[len(prefix) :]) < self.registers[prefix]

    def _parse(self, text: str, number: int) -> Line:
        code, slashes, comment = text.partition("//")
        line = Line(text, "")
        label = _LABEL.match(code)
        instruction = _INSTRUCTION.match(code, label.end() if label else 0)
        results = range(0)
        if instruction and number not in self._continuations:
            line.opcode, line.is_guarded = instruction[2], bool(instruction[1])
            first = _FIRST_OPERAND.match(code, instruction.end())
            is_callee = first and line.opcode.startswith("call") and not first[0].startswith("(")
            if first and not is_callee and not _WRITES_NOTHING.match(line.opcode):
                results = range(*first.span())

        def placeholder(word: re.Match[str]) -> str:
            name, prefix = word[0], word[0].rstrip("0123456789")
            if len(self._labels.get(name, ())) == 1:
                line.reads += [name] * (not label or word.start() >= label.end())
                return "$"
            if name in self._pinned or not _REGISTER.fullmatch(name):
                return name
            is_result = word.start() in results
            line.writes += [name] * is_result
            line.reads += [name] * (not is_result or bool(_ALSO_READS.match(line.opcode)))
            return prefix

        code = _WORD.sub(placeholder, _REGISTER_RANGE.sub(r"\1<>", code))
        comment = _REGISTER.sub(lambda name: name[0].rstrip("0123456789"), comment)
        line.shape = " ".join(code.split()) + (f" //{comment.rstrip()}" if slashes else "")
        return line

    def _trace(self) -> None:
        """Finds each read's origin, by the usual dataflow over basic blocks."""
        lines = self.lines
        writers: dict[str, list[int]] = defaultdict(list)
        for number, line in enumerate(lines):
            for place, register in enumerate(line.writes):
                writers[register].append(number * WRITES_PER_LINE + place)
        # A label, or a register with one writer, means the same everywhere and needs no tracking.
        constant = {name: frozenset(found) for name, found in writers.items() if len(found) == 1}
        constant |= {name: frozenset([found[0] * WRITES_PER_LINE]) for name, found in self._labels.items()}
        for line in lines:
            line.origins = [constant.get(name, frozenset()) for name in line.reads]

        jumps = (number + 1 for number, line in enumerate(lines) if line.opcode.startswith(("brx", *_STOPS)))
        starts = sorted({0, len(lines), *jumps, *(number for found in self._labels.values() for number in found)})
        ends = dict(itertools.pairwise(starts))
        entering: dict[int, dict[str, Origin]] = {start: {} for start in ends}
        pending, queued = list(ends), set(ends)
        while pending:
            start = heapq.heappop(pending)
            queued.remove(start)
            state = dict(entering[start])
            for number in range(start, ends[start]):
                self._step(number, state, constant)
            for successor in self._successors(ends[start]):
                if successor in entering and _merge(state, entering[successor]) and successor not in queued:
                    queued.add(successor)
                    heapq.heappush(pending, successor)

    def _step(self, number: int, state: dict[str, Origin], constant: dict[str, Origin]) -> None:
        line = self.lines[number]
        for place, name in enumerate(line.reads):
            if name in state:
                line.origins[place] = state[name]
        for place, name in enumerate(line.writes):
            if name not in constant:
                written = frozenset([number * WRITES_PER_LINE + place])
                state[name] = written | state.get(name, written) if line.is_guarded else written

    def _successors(self, end: int) -> list[int]:
        last = self.lines[end - 1]
        kind = last.opcode.partition(".")[0]
        named = _WORD.findall(last.text.partition("//")[0]) if kind == "bra" else self._labels if kind == "brx" else ()
        targets = [number for name in named for number in self._labels.get(name, ())]
        return targets if kind in _STOPS and not last.is_guarded else [*targets, end]


def _merge(state: dict[str, Origin], into: dict[str, Origin]) -> bool:
    """Returns whether anything was added."""
    grew = False
    for name, origin in state.items():
        before = into.get(name)
        if before is not origin and (before is None or not origin <= before):
            into[name], grew = origin if before is None else before | origin, True
    return grew
