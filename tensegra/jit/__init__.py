"""CPU kernels that are written in Python, compiled by LLVM for this processor, and run on torch's threads.

A kernel is a function `kernel(code, first, last, x)` that does the items from `first` to `last`. It is traced: it runs
once, on symbols, and what it does to them becomes machine code. Python's own `if` and `for` so choose and unroll while
tracing, and `code.when` and `code.range` branch and loop in the result. A slice of an array is a vector, which LLVM
lays over the processor's registers. It reorders no arithmetic, so one expression always gives the same bits.

    def double(code, first, last, x):
        for row in code.range(first, last):
            x.out[row, :] = x.rows[row, :] * 2

    launch(double, len(rows), parts=1, rows=rows, out=out)

All axes but an array's first are built into the code, which is compiled again for others. That takes about a tenth of a
second, so nothing is kept on disk. llvmlite, which is Numba's back end, brings LLVM: no compiler need be installed.
Numba itself takes seconds to compile such loops, and most of a second to load them in each process. `launch_strided`
builds no size into the code, and so suits tensors whose shapes change from call to call.

`values` has what a kernel computes with, `control` its loops and branches, `compiler` the ways to run it, and
`products` the matrix product. With `ATEN_CPU_CAPABILITY=avx2`, kernels keep to AVX2, as torch's do.
"""
