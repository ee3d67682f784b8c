"""Splits LLVM's assembly syntax into instructions, labels, kernel descriptors and metadata."""

from __future__ import annotations

import re
from collections.abc import Iterator

from vyre_py.errors import AssemblyError, suggest
from vyre_py.sim.amdgcn import metadata
from vyre_py.sim.amdgcn.chips import CHIPS
from vyre_py.sim.amdgcn.syntax import Instruction, Module, Refusal

_TARGET = re.compile(r'^\s*\.amdgcn_target\s+"[^"]*-(gfx\w+)([^"]*)"', re.MULTILINE)
_COMMENT = re.compile(r";.*|//.*")
_LABEL = re.compile(r"([\w.$]+):\s*")
_ALIGNS_TO_256 = re.compile(r"\.p2align\s+8\b")
_BREAKS_CODE = re.compile(r"\.(section|text|rodata|data|bss|byte|short|long|quad|fill|zero|asci[iz]|[su]leb128)")
_HARMLESS = re.compile(
    r"\.(amdgcn_target|amdhsa_code_object_version|globl|global|protected|hidden|weak|type|size|set|p2alignl?|file|loc"
    r"|cfi_\w+|ident|addrsig(_sym)?)"
)


def parse(text: str) -> Module:
    target = _TARGET.search(text)
    if target is None:
        raise AssemblyError("the text does not name its chip", fix='add `.amdgcn_target "amdgcn-amd-amdhsa--gfx942"`')
    if target[1] not in CHIPS:
        raise AssemblyError(f"{target[1]} is not simulated", fix=suggest(target[1], CHIPS))
    chip = CHIPS[target[1]]
    module = Module(chip, xnack=chip.is_cdna and "xnack-" not in target[2])
    descriptors: dict[str, tuple[int, list[str]]] = {}
    notes: list[str] = []
    lines = enumerate(text.split("\n"), start=1)
    for number, line in lines:
        try:
            statement = _take_labels(module, " ".join(_COMMENT.sub("", line).split()))
            word, _, rest = statement.partition(" ")
            if word == ".amdhsa_kernel":
                descriptors[rest] = number, [_COMMENT.sub("", each) for each in _until(".end_amdhsa_kernel", lines)]
            elif word == ".amdgpu_metadata":
                notes = _until(".end_amdgpu_metadata", lines)
            elif _ALIGNS_TO_256.match(statement):
                module.alignments[number] = len(module.code)
            elif _BREAKS_CODE.fullmatch(word):
                module.code.append(None)
            elif word and not word.startswith("."):
                module.code.append(Instruction(number, statement))
            elif word and not _HARMLESS.fullmatch(word):
                raise Refusal(f"the directive {word} is not known")
        except Refusal as refusal:
            raise refusal.at(f"line {number}") from None
    module.code.append(None)
    described = metadata.kernels("\n".join(notes))
    for name, (number, directives) in descriptors.items():
        try:
            if name not in module.labels:
                raise Refusal(f"there is no label {name}")
            module.entries[name] = metadata.entry(chip, name, number, directives, described)
        except Refusal as refusal:
            raise refusal.at(f"line {number}") from None
    return module


def _take_labels(module: Module, statement: str) -> str:
    while label := _LABEL.match(statement):
        if label[1] in module.labels:
            raise Refusal(f"the label {label[1]} is defined twice")
        module.labels[label[1]] = len(module.code)
        statement = statement[label.end() :]
    return statement


def _until(end: str, lines: Iterator[tuple[int, str]]) -> list[str]:
    taken = []
    for _, line in lines:
        if line.split()[:1] == [end]:
            return taken
        taken.append(line)
    raise Refusal(f"{end} is missing")
