"""Runs a CPU's matrix products where they are fast. They are most of an update.

- torch gives float32 products to MKL, which leaves an AMD processor's AVX-512 unused. oneDNN,
  which torch also holds, is twice as fast there.
- oneDNN builds a kernel for each new shape, in half a millisecond and half a megabyte, and our
  number of rows changes at every token. So rows are padded to one of a few sizes. Large products
  are too, or their kernels would come and go for ever, and leave the heap growing in fragments.
- oneDNN lays a weight out anew for each product. With a decoding step's few rows that takes as long
  as the product, so it is done once for all steps.
- Without bfloat16 units, such a product is far faster by way of float32.

Replacing torch's own `mm` and `addmm` reaches every model, and the backward pass too.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

_SMALL = 2**21  # multiplications; up to this many, oneDNN's overhead is more than it saves
_SIZES_AN_OCTAVE = 4  # with 8, a run still met new shapes after 600 updates
_PACKED_BYTES = 2**30  # so that a large model does not take twice its memory
_PACKED_FOR_ROWS = 64
_CPU_INFO = Path("/proc/cpuinfo")

_library: torch.library.Library | None = None
_packed: ContextVar["_PackedWeights | None"] = ContextVar("packed", default=None)


@contextmanager
def fast_products(device: torch.device) -> Iterator[None]:
    """For the whole process, if the model is on the CPU. Results change only by rounding."""
    global _library
    if _library or device.type != "cpu" or not torch.backends.mkldnn.is_available():
        yield
        return
    _library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is replaced
        _library.impl("mm", _mm, "CPU")
        _library.impl("addmm", _addmm, "CPU")
    try:
        yield
    finally:
        _library = None  # which puts torch's kernels back


@contextmanager
def decoding_mode() -> Iterator[None]:
    """torch's inference mode, in which `fast_products` also keeps each weight as it needs it."""
    before = _packed.set(_PackedWeights())
    try:
        with torch.inference_mode():
            yield
    finally:
        _packed.reset(before)


class _Packed(NamedTuple):
    original: Tensor  # kept, so that no other tensor can take its address
    version: int
    weight: Tensor


class _PackedWeights:
    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], _Packed] = {}
        self._room = _PACKED_BYTES

    def find(self, right: Tensor, pack: Callable[[Tensor], Tensor]) -> Tensor | None:
        """A product's right side packed, if it is an unchanged weight and there is room."""
        if right.is_inference():  # decoding made it
            return None
        key = right.data_ptr(), right.shape, right.stride()
        if key not in self._known and 4 * right.numel() <= self._room:  # in float32 at most
            self._room -= 4 * right.numel()
            self._known[key] = _Packed(right, right._version, pack(right))
        found = self._known.get(key)
        return found.weight if found and found.version == right._version else None


def _for_onednn(right: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(right.T.contiguous(), _PACKED_FOR_ROWS)


def _widened(right: Tensor) -> Tensor:
    return right.contiguous().float()  # by rows, with which MKL is faster for a few of them


@cache
def is_onednn_faster() -> bool:
    """In float32. It goes by the processor and not by a timing, so that a run repeats exactly."""
    is_amd = _CPU_INFO.exists() and "AuthenticAMD" in _CPU_INFO.read_text()
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def has_bfloat16_units() -> bool:
    return _CPU_INFO.exists() and "bf16" in _CPU_INFO.read_text()  # as avx512_bf16 or amx_bf16


def padded_size(size: int) -> int:
    """At most a quarter more, or 3."""
    step = max(2 ** (size.bit_length() - 1) // _SIZES_AN_OCTAVE, 4)
    return -(-size // step) * step


def _mm(left: Tensor, right: Tensor) -> Tensor:
    if _is_ours(left, right):
        return _product(left, right, None)
    return torch.mm(left, right, out=left.new_empty(0))  # with `out`, it is torch's own kernel


def _addmm(
    bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    is_plain = beta == alpha == 1 and bias.shape == right.shape[1:] and bias.dtype == left.dtype
    if is_plain and _is_ours(left, right):
        return _product(left, right, bias.contiguous())
    return torch.addmm(bias, left, right, beta=beta, alpha=alpha, out=left.new_empty(0))


def _is_ours(left: Tensor, right: Tensor) -> bool:
    if not (left.dim() == right.dim() == 2 and left.size(1) == right.size(0)):
        return False
    if left.dtype != right.dtype or not (work := left.numel() * right.size(1)):
        return False
    if left.dtype == torch.float32:
        return work > _SMALL and is_onednn_faster()
    return left.dtype == torch.bfloat16


def _product(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    """[M, K] times [K, N], plus any `bias` [N]."""
    packed = _packed.get()
    if left.dtype == torch.bfloat16 and not has_bfloat16_units():
        weight = packed.find(right, _widened) if packed else None
        wide = left.float() @ (right.float() if weight is None else weight)
        return (wide if bias is None else wide.add_(bias)).bfloat16()
    rows, inner = left.shape
    if left.is_contiguous():
        left = _with_rows(left, padded_size(rows))
    else:  # a weight's gradient, which sums over the rows
        left, right = (_with_rows(x, padded_size(inner)) for x in (left.T, right))
        left = left.T
    if packed and (weight := packed.find(right, _for_onednn)) is not None:
        return _linear(left, weight, bias)[:rows]
    if not left.is_contiguous() and bias is None:
        if left.dtype == torch.bfloat16:
            return torch.mm(left, right, out=left.new_empty(0))  # oneDNN too, and it copies nothing
        if left.numel() > right.numel() + rows * right.size(1):  # oneDNN would copy `left`
            return _linear(right.T, _dense(left), None).T.contiguous()
    return _linear(left, _dense(right.T), bias)[:rows]


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def _dense(matrix: Tensor) -> Tensor:
    """By rows or by columns. oneDNN has only a slow kernel for a weight with gaps."""
    return matrix if matrix.T.is_contiguous() else matrix.contiguous()


def _with_rows(matrix: Tensor, rows: int) -> Tensor:
    """The new ones are zeros."""
    missing = rows - len(matrix)
    return torch.cat([matrix, matrix.new_zeros(missing, matrix.size(1))]) if missing else matrix
