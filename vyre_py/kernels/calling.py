"""What every ready kernel does around its program: reads arrays, makes the result, and compiles or launches."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dsl.dtypes import DType, bf16, boolean, f16, f32
from ..errors import LaunchError
from ..runtime.arrays import Array, as_array
from ..runtime.kernel import Kernel, LaunchResult
from ..runtime.platforms import platform_of
from ..runtime.streams import choose_stream
from ..targets import ComputeCapability, Target, find_target
from ..tile import Program
from ..tile.evaluator import array_type
from ..tile.programs import choose_target

FLOATS, HALVES = (f32, f16, bf16), (f16, bf16)
#: The array interface has no name for bf16.
_TYPES = {"float32": f32, "float16": f16, "bfloat16": bf16, "void16": bf16, "bool": boolean}


class Job(NamedTuple):
    program: Program
    arguments: Sequence[Any]


class Request:
    """One call of a ready kernel."""

    def __init__(self, target: Target, stream: int, out: Any, *, is_run: bool) -> None:
        self.target, self.stream, self.out, self._is_run = target, stream, out, is_run
        self._first: tuple[Any, Array] | None = None

    def read(self, argument: Any, name: str, types: Sequence[DType], least_rank: int = 0) -> tuple[Array, DType]:
        array = as_array(argument, f"`{name}`", self.stream, platform_of(self.target.name))
        dtype = _TYPES.get(array.dtype.name) if array.dtype is not None and array.dtype.isnative else None
        if dtype not in types or dtype is None:
            fix = f"pass an array of {' or '.join(dict.fromkeys(map(str, types)))}"
            raise LaunchError(f"the array is {array.dtype or 'raw bytes'}", where=array.label, fix=fix)
        if len(array.shape) < least_rank:
            problem = f"the array has {len(array.shape)} axes"
            raise LaunchError(problem, where=array.label, fix=f"pass one with at least {least_rank}")
        self._first = self._first or (argument, array)
        return array, dtype

    def result(self, shape: tuple[int, ...], types: Sequence[DType]) -> tuple[Array, DType]:
        """The caller's `out`, or else a new array of the first input's kind and type."""
        assert self._first
        like, first = self._first
        if self.out is None and not self._is_run:  # only its shape and its strides matter, so it takes no memory
            return first.pretended(shape), types[0]
        if self.out is None:
            self.out = _new_array(like, first, shape, types[0])
        array, dtype = self.read(self.out, "out", types)
        if array.shape != shape:
            raise LaunchError(f"its shape is {array.shape}", where=array.label, fix=f"pass one of {shape}")
        return array, dtype


def _new_array(like: Any, array: Array, shape: tuple[int, ...], dtype: DType) -> Any:
    if isinstance(like, np.ndarray):
        return np.empty(shape, like.dtype)
    if hasattr(like, "new_empty"):  # PyTorch
        return like.new_empty(shape)
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().empty(shape, dtype=like.dtype, device=like.device)
    if type(like).__module__.partition(".")[0] == "cupy":
        with like.device:
            return sys.modules["cupy"].empty(shape, like.dtype)
    if not array.is_on_device:
        return np.empty(shape, array_type(dtype))
    problem = f"there is no known way to make a {type(like).__name__} for the result"
    raise LaunchError(problem, where=array.label, fix="pass out=")


class ReadyKernel:
    """Calling it runs it, and returns the result: `out`, or else a new array of the first input's kind."""

    def __init__(self, prepare: Callable[..., Job]) -> None:
        self._prepare = prepare
        functools.update_wrapper(self, prepare)
        self._own = inspect.Signature(list(inspect.signature(prepare).parameters.values())[1:])
        options = [
            each for each in inspect.signature(self.__call__).parameters.values() if each.kind is each.KEYWORD_ONLY
        ]
        self.__signature__ = inspect.Signature([*self._own.parameters.values(), *options])

    def __call__(
        self,
        *arguments: Any,
        out: Any = None,
        target: str | ComputeCapability | None = None,
        device: str = "auto",
        stream: Any = None,
        **options: Any,
    ) -> Any:
        request, job = self._job(arguments, options, out, target, device, stream, is_run=True)
        job.program.launch(*job.arguments, target=request.target.name, device=device, stream=request.stream)
        return request.out

    def launch(
        self,
        *arguments: Any,
        out: Any,
        target: str | ComputeCapability | None = None,
        device: str = "auto",
        stream: Any = None,
        **options: Any,
    ) -> LaunchResult:
        """As a call, but it returns where it ran and, if that was a simulator, the counters."""
        request, job = self._job(arguments, options, out, target, device, stream, is_run=True)
        return job.program.launch(*job.arguments, target=request.target.name, device=device, stream=request.stream)

    def compile(
        self,
        *arguments: Any,
        out: Any = None,
        target: str | ComputeCapability | None = None,
        device: str = "auto",
        stream: Any = None,
        **options: Any,
    ) -> Kernel:
        """The kernel that a call would run."""
        request, job = self._job(arguments, options, out, target, device, stream, is_run=False)
        return job.program.compile(*job.arguments, target=request.target.name)

    def _job(
        self,
        arguments: Sequence[Any],
        options: dict[str, Any],
        out: Any,
        target: Any,
        device: str,
        stream: Any,
        *,
        is_run: bool,
    ) -> tuple[Request, Job]:
        try:
            self._own.bind(*arguments, **options)
        except TypeError as error:
            fix = f"pass {', '.join(self.__signature__.parameters)}"
            raise LaunchError(str(error), where=f"kernels.{self._prepare.__name__}", fix=fix) from None
        given = [*arguments, *options.values(), out]
        request = Request(
            find_target(choose_target(given, target, device)), choose_stream(stream, given), out, is_run=is_run
        )
        return request, self._prepare(request, *arguments, **options)

    def __reduce__(self) -> str:
        return self._prepare.__name__

    def __repr__(self) -> str:
        return f"<ready kernel {self._prepare.__name__}>"
