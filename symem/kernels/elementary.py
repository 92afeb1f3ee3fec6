"""exp, log and two gamma functions without branches, so that a loop over them is vectorised."""

import math

from symem.kernels.compiling import subroutine
from symem.kernels.vectors import as_exponent, from_bits, to_bits, zero_from
from symem.runtime.table import LOG_UNDERFLOW

LOG_ROUNDING = -45.0  # a term this far below the largest changes no digit of a sum
LOG2 = math.log(2)
LOG2_HIGH, LOG2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # n * LOG2_HIGH is exact
ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the lowest bits
ROUNDER_BITS = 0x4338000000000000
ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
ONE_BITS = 1023 << 52
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(1, 13))  # of (exp(x) - 1) / x
ATANH_SERIES = tuple(2 / power for power in range(1, 24, 2))  # of 2 atanh(x) / x, in powers of x²
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 0.0, 0.0, 0.0, 0.0)
STIRLING_SERIES = tuple(number / ((2 * k - 1) * 2 * k) for k, number in enumerate(BERNOULLI, 1))
DIGAMMA_SERIES = tuple(number / (2 * k) for k, number in enumerate(BERNOULLI, 1))
LOG_ROOT_2PI = math.log(2 * math.pi) / 2
GAMMA_RANGE = 1e30  # of an argument and of its inverse, within which a product of eight is a number


@subroutine
def polynomial(c: tuple[float, ...], x: float) -> float:
    """Twelve terms by Estrin's scheme, in which few operations wait for one another."""
    square = x * x
    low = (c[0] + c[1] * x) + (c[2] + c[3] * x) * square
    middle = (c[4] + c[5] * x) + (c[6] + c[7] * x) * square
    high = (c[8] + c[9] * x) + (c[10] + c[11] * x) * square
    return low + (middle + high * (square * square)) * (square * square)


@subroutine
def exp(x: float) -> float:
    """For a number or a vector, below 700 or NaN. It is exactly 0 from LOG_UNDERFLOW down."""
    rounded = x * (1 / LOG2) + (ROUNDER + 1023)
    power = rounded - (ROUNDER + 1023)
    rest = x - power * LOG2_HIGH - power * LOG2_LOW
    return zero_from(LOG_UNDERFLOW, x, (1.0 + rest * polynomial(EXP_SERIES, rest)) * as_exponent(rounded))


@subroutine
def log(x: float) -> float:
    """For a positive x that is not denormal, or NaN."""
    exponent = (to_bits(x) - ROOT_HALF_BITS + ONE_BITS) >> 52 & 0x7FF
    mantissa = from_bits(to_bits(x) - (exponent << 52) + ONE_BITS)  # from √½ to √2
    ratio = (mantissa - 1) / (mantissa + 1)
    power = from_bits(ROUNDER_BITS + exponent) - (ROUNDER + 1023)
    return power * LOG2 + ratio * polynomial(ATANH_SERIES, ratio * ratio) + (x - x)


@subroutine
def log_gamma(x: float) -> float:
    """Stirling's series at x + 8. The recurrence's factors pair up: (x + k)(x + 7 - k) = u + k(7 - k)."""
    far, u = x + 8.0, x * (x + 7.0)
    inverse = 1.0 / far
    series = inverse * polynomial(STIRLING_SERIES, inverse * inverse) + LOG_ROOT_2PI
    return (far - 0.5) * log(far) - far + series - log(u * (u + 6.0) * (u + 10.0) * (u + 12.0))


@subroutine
def digamma(x: float) -> float:
    """The derivative of `log_gamma`."""
    far, u = x + 8.0, x * (x + 7.0)
    inverse, low, high = 1.0 / far, u * (u + 6.0), (u + 10.0) * (u + 12.0)
    series = inverse * (0.5 + inverse * polynomial(DIGAMMA_SERIES, inverse * inverse))
    steps = (2.0 * x + 7.0) * ((2.0 * u + 6.0) * high + (2.0 * u + 22.0) * low) / (low * high)
    return log(far) - series - steps


@subroutine
def larger(peak: float, x: float) -> float:
    """The maximum in one instruction. A NaN in `x` is passed over."""
    return x if x > peak else peak
