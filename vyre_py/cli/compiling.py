"""`vyre emit`, `vyre verify` and `vyre build`."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from .. import runtime
from ..descriptor import verify
from ..emit_ptx.pipeline import STAGES, print_stage
from ..errors import VyreError
from ..files import as_file_stem, real_path, write_files
from ..lower.passes import make_options
from ..targets import find_target
from . import sources


def add_commands(commands: Any) -> None:
    emit = commands.add_parser("emit", help="print a kernel's assembly")
    add_compile_options(emit)
    emit.add_argument("--stage", choices=STAGES, default=STAGES[-1], help="print the kernel as it is after this stage")
    emit.add_argument("-o", "--output", type=Path, metavar="FILE", help="write to FILE instead")
    emit.set_defaults(command=_emit)

    check = commands.add_parser("verify", help="list every fault in some descriptors")
    check.add_argument("sources", nargs="+", metavar="SOURCE", help=sources.HELP)
    check.set_defaults(command=_verify)

    build = commands.add_parser("build", help="write a cubin, and its launch ABI as JSON")
    add_compile_options(build)
    build.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: NAME.TARGET.cubin")
    build.add_argument("--abi", type=Path, metavar="FILE", help="default: the cubin's path, ending in .abi.json")
    build.set_defaults(command=_build)


def target_name(text: str) -> str:
    try:
        return find_target(text).name
    except VyreError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_compile_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=sources.HELP)
    parser.add_argument("-t", "--target", type=target_name, default="sm_80", help="default: %(default)s")
    add_optimizer_options(parser)


def add_optimizer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-O", dest="optimize", type=int, choices=(0, 1), default=1, help="-O0 turns the optimiser off")
    parser.add_argument("--ulp-budget", type=int, metavar="N", help="allow math functions N ulp of error")


def compile_source(options: argparse.Namespace, source: Any) -> runtime.Kernel:
    return runtime.compile(source, options.target, optimize=bool(options.optimize), ulp_budget=options.ulp_budget)


def _emit(options: argparse.Namespace) -> int:
    settings = make_options(options.target, options.optimize, options.ulp_budget)
    text = print_stage(sources.load_descriptor(options.source), settings, options.stage)
    if options.output in (None, Path("-")):
        sys.stdout.write(text)
    else:
        _write_outputs(options, {options.output: text.encode()})
    return 0


def _write_outputs(options: argparse.Namespace, contents: dict[Path, bytes]) -> None:
    source, _ = sources.split_source(options.source)
    for path in contents:
        if real_path(path) == real_path(source):
            raise VyreError("the output would replace the source", where=str(path), fix="choose another path")
    write_files(contents)


def _verify(options: argparse.Namespace) -> int:
    failed = False
    for source in options.sources:
        try:
            errors = verify(sources.load_descriptor(source))
        except VyreError as error:
            print(f"vyre: {error}", file=sys.stderr)
            failed = True
            continue
        print("\n".join(f"{source}: {error}" for error in errors) or f"{source}: ok")
        failed |= bool(errors)
    return int(failed)


def _build(options: argparse.Namespace) -> int:
    kernel = compile_source(options, sources.load_descriptor(options.source))
    binary = options.output or Path(f"{as_file_stem(sources.source_name(options.source))}.{kernel.target}.cubin")
    abi = options.abi or binary.parent / f"{binary.stem}.abi.json"
    if real_path(abi) == real_path(binary):
        raise VyreError("the cubin and the ABI would be one file", where=str(abi), fix="choose two paths")
    _write_outputs(options, {binary: kernel.binary(), abi: json.dumps(kernel.abi, indent=2).encode() + b"\n"})
    used = kernel.resources()
    print(f"wrote {binary} ({used.registers} registers, {used.spill_bytes} bytes spilled) and {abi}")
    return 0
