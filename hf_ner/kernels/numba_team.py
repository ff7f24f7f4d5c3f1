"""Running a Numba kernel on all of torch's threads, none of which takes the GIL, so that it starts in microseconds."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hf_ner.kernels.threads import OPENMP_PARALLEL, run_each


def run_team(entry: Callable[..., None], is_worth_sharing: bool, *arguments: object) -> None:
    """`entry` is a kernel that only calls what `team` made. Each thread gets a counter for `claim`, and `arguments`."""
    threads, arguments = torch.get_num_threads() if is_worth_sharing else 1, (np.zeros(1, np.intp), *arguments)
    if threads == 1 or OPENMP_PARALLEL:
        entry(OPENMP_PARALLEL, threads, arguments)
    else:
        run_each(lambda _: entry(0, 1, arguments), threads)


def team(member: Any) -> Any:
    """For use in a kernel: a function that has OpenMP call the kernel `member` once on each thread."""

    @intrinsic
    def start(typing_context: Any, openmp: Any, threads: Any, arguments: Any) -> Any:
        compiled = member.get_compile_result(types.none(*arguments))

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([compiled.library])
            shared = cgutils.alloca_once_value(builder, values[2])
            task = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [shared.type]), "task")
            task.linkage, body = "internal", ir.IRBuilder(task.append_basic_block())
            own = cgutils.unpack_tuple(body, body.load(task.args[0]))
            context.call_internal_no_propagate(body, compiled.fndesc, compiled.signature, own)
            body.ret_void()
            with builder.if_else(builder.icmp_signed(">", values[1], values[1].type(1))) as (many, one):
                with many:
                    operands = [task, shared, values[1], cgutils.int32_t(0)]
                    parallel = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
                    builder.call(builder.inttoptr(values[0], parallel.as_pointer()), operands)
                with one:
                    builder.call(task, [shared])
            return context.get_dummy_value()

        return types.none(types.intp, types.int32, arguments), lower

    return start


@intrinsic
def claim(typing_context: Any, counter: Any) -> Any:
    """The next number from 0 that no other thread has got."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(types.intp, 1), "monotonic")

    return types.intp(counter), lower
