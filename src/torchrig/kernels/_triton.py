"""The kernels. All three functions are x * cdf(x), with a bias before it or a product after it.

Arithmetic is in float32, and is rounded once, at the store. Infinities and NaN come out as eager's do, since the last
step is the same product with x: gelu(-inf) is NaN, and so is the slope at either infinity.
"""

# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
# Triton reads annotations as a part of a kernel's signature.

import triton
import triton.language as tl


@triton.jit
def _normal_tail(a):
    """P(Z > a) for 0 <= a <= 14.5, as one power of two. erf would leave half precision short of arithmetic.

    The polynomial is a minimax fit of log2(2 P(Z > a)) / a on [0, 14]. Its error is within both 3e-8 and 0.4%, and
    within 0.02% up to 5, where eager's float32 formula still has digits.
    """
    p = 2.29029214e-10 * a - 1.44964566e-08
    p = p * a + 3.82585486e-07
    p = p * a - 5.42108803e-06
    p = p * a + 4.33950291e-05
    p = p * a - 0.000168362926
    p = p * a - 0.000216468177
    p = p * a + 0.00718550643
    p = p * a - 0.0525812001
    p = p * a - 0.459182859
    p = p * a - 1.15110756
    return tl.exp2(p * a - 1.0)


@triton.jit
def _tanh_tail(a, FLOAT32: tl.constexpr):
    """(1 - tanh(u)) / 2 = 1 / (1 + exp(2u)), where u = sqrt(2 / pi) (a + 0.044715 a^3)."""
    exponent = a * (2.302208198 + 0.1029432396 * (a * a))  # 2u / ln(2)
    if FLOAT32:  # Near zero, the fast power and division would cost two bits. tanh's series does not.
        u = a * (0.7978845608 + 0.03567740814 * (a * a))
        s = u * u
        series = -1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * (62 / 2835 + s * (-1382 / 155925 + s * 0.003592128))))
        tail = tl.where(u < 0.4, 0.5 - 0.5 * (u + u * s * series), 1.0 / (1.0 + tl.exp2(exponent)))
    else:  # A division takes five instructions, and this takes two.
        root = tl.rsqrt(1.0 + tl.exp2(exponent))
        tail = root * root
    return tail


@triton.jit
def _cdf_and_density(x, TANH: tl.constexpr, FLOAT32: tl.constexpr):
    """The forward pass does not use the density, and the compiler drops it there."""
    a = tl.minimum(tl.abs(x), 14.5)  # Every tail and density is zero by here, and no power of a overflows.
    if TANH:
        tail = _tanh_tail(a, FLOAT32)
        density = (tail - tail * tail) * (1.595769122 + 0.2140644488 * (a * a))
    else:
        # float32 moves twice the bytes, which leaves time for eager's own formula.
        tail = 0.5 - 0.5 * tl.erf(a * 0.7071067812) if FLOAT32 else _normal_tail(a)
        density = 0.3989422804 * tl.exp2(-0.7213475204 * (a * a))
    return tl.where(x > 0, 1.0 - tail, tail), density


@triton.jit
def _corner(col_blocks, ROWS: tl.constexpr, COLS: tl.constexpr, FLAT: tl.constexpr):
    """This program's first row and column. int64, because offsets wrap in int32 past 2**31 elements."""
    program = tl.program_id(0)
    row_block = program * 0 if FLAT else program // col_blocks
    return row_block.to(tl.int64) * ROWS, (program - row_block * col_blocks).to(tl.int64) * COLS


@triton.jit
def forward_kernel(
    x_ptr,
    other_ptr,
    out_ptr,
    x_stride,
    other_stride,
    n_rows,
    n_cols,
    col_blocks,
    NAME: tl.constexpr,
    TANH: tl.constexpr,
    FLOAT32: tl.constexpr,
    FLAT: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    """out = gelu(x), gelu(x + other) or gelu(x) * other, over a matrix of n elements.

    This moves 2n, 2n and 3n elements. Eager moves 2n, 4n and 5n.
    """
    first_row, first_col = _corner(col_blocks, ROWS, COLS, FLAT)
    rows = first_row + tl.arange(0, ROWS)[:, None]
    cols = first_col + tl.arange(0, COLS)[None, :]
    mask = (rows < n_rows) & (cols < n_cols)
    x = tl.load(x_ptr + rows * x_stride + cols, mask=mask).to(tl.float32)
    if NAME == "bias_gelu":
        x += tl.load(other_ptr + cols, mask=cols < n_cols).to(tl.float32)
    if NAME == "geglu":
        up = tl.load(other_ptr + rows * other_stride + cols, mask=mask).to(tl.float32)
    cdf, _ = _cdf_and_density(x, TANH, FLOAT32)
    out = x * cdf
    if NAME == "geglu":
        out *= up
    tl.store(out_ptr + rows * n_cols + cols, out, mask=mask)


@triton.jit
def backward_kernel(
    grad_ptr,
    x_ptr,
    other_ptr,
    dx_ptr,
    dother_ptr,
    grad_stride,
    x_stride,
    other_stride,
    n_rows,
    n_cols,
    col_blocks,
    NAME: tl.constexpr,
    TANH: tl.constexpr,
    FLOAT32: tl.constexpr,
    FLAT: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    STEPS: tl.constexpr,
):
    """dx = grad * (cdf(x) + x * density(x)), and the gradient of `other` in the same pass.

    This moves 3n, 3n and 5n elements. Eager moves 3n, 4n and 9n. For a bias, a program takes STEPS tiles and writes
    one row of column sums, which `total_kernel` adds up: atomic additions would not be reproducible. Its tiles lie far
    apart, so that the programs of one moment work on one stretch of memory.
    """
    first_row, first_col = _corner(col_blocks, ROWS, COLS, FLAT)
    row_step = (tl.num_programs(0) // col_blocks).to(tl.int64) * ROWS
    cols = first_col + tl.arange(0, COLS)[None, :]
    if NAME == "bias_gelu":
        bias = tl.load(other_ptr + cols, mask=cols < n_cols).to(tl.float32)
        sums = tl.zeros((ROWS, COLS), tl.float32)
    for step in tl.range(0, STEPS, num_stages=3):  # The next tiles load while this one is computed.
        rows = first_row + step * row_step + tl.arange(0, ROWS)[:, None]
        mask = (rows < n_rows) & (cols < n_cols)
        grad = tl.load(grad_ptr + rows * grad_stride + cols, mask=mask).to(tl.float32)
        x = tl.load(x_ptr + rows * x_stride + cols, mask=mask).to(tl.float32)
        if NAME == "bias_gelu":
            x += bias
        if NAME == "geglu":
            up = tl.load(other_ptr + rows * other_stride + cols, mask=mask).to(tl.float32)
        cdf, density = _cdf_and_density(x, TANH, FLOAT32)
        if NAME == "geglu":
            tl.store(dother_ptr + rows * n_cols + cols, grad * (x * cdf), mask=mask)
            grad *= up
        dx = grad * (cdf + x * density)
        tl.store(dx_ptr + rows * n_cols + cols, dx, mask=mask)
        if NAME == "bias_gelu":
            sums += tl.where(mask, dx, 0.0)
    if NAME == "bias_gelu":
        sums_ptr = dother_ptr + first_row // ROWS * n_cols
        tl.store(sums_ptr + cols, tl.sum(sums, axis=0)[None, :], mask=cols < n_cols)


@triton.jit
def total_kernel(sums_ptr, out_ptr, n_rows, n_cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    """Adds up rows of sums, and rounds them. PyTorch would take two launches."""
    cols = tl.program_id(0).to(tl.int64) * COLS + tl.arange(0, COLS)
    total = tl.zeros((ROWS, COLS), tl.float32)
    first_row = 0
    while first_row < n_rows:
        rows = (first_row + tl.arange(0, ROWS)[:, None]).to(tl.int64)
        mask = (rows < n_rows) & (cols[None, :] < n_cols)
        total += tl.load(sums_ptr + rows * n_cols + cols[None, :], mask=mask, other=0.0)
        first_row += ROWS
    tl.store(out_ptr + cols, tl.sum(total, axis=0), mask=cols < n_cols)
