"""Derives the constants of `vyre_py/lower/math/coefficients.py`, and prints that file.

Each polynomial is the shortest Chebyshev fit whose error is under a quarter of an ulp of the function it serves.
"""

import mpmath as mp

PRECISIONS = {32: 24, 64: 53}
MAX_EXPONENTS = {32: 127, 64: 1023}
#: From here on, erf rounds to 1.
ERF_LIMITS = {32: 4, 64: 6}
mp.mp.prec = 1400


def odd(function, limit):
    """P with f(x) = x + x^3 P(x^2), and how much an error in P counts."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, (0, limit**2), limit**3 / function(limit)


def atanh_tail(z):
    """P with atanh(s) = s + s^3 / 3 + s^5 P(s^2)."""
    return mp.hyp2f1(1, 2.5, 3.5, z) / 5


def fits(width):
    ratio = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1) * 1.001
    quarter_turn = mp.pi / 4 * 1.01  # the reduction can overshoot a little
    half_log = mp.log(2) / 2 * 1.01
    return {
        "exp": (lambda r: (mp.expm1(r) - r) / r**2, (-half_log, half_log * 1.001), half_log**2 * mp.sqrt(2)),
        "exp2": (lambda r: mp.expm1(r * mp.log(2)) / r, (-0.5, 0.5005), mp.sqrt(0.5)),
        "log": (lambda f: (mp.log1p(f) - f) / f**2, (-0.2930, 0.4143), 0.5),
        "cos": (lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, (0, quarter_turn**2), 0.9),
        "sin": odd(mp.sin, quarter_turn),
        "tan": odd(mp.tan, quarter_turn),
        "asin": odd(mp.asin, mp.mpf(0.6)),
        "atan": odd(mp.atan, mp.mpf(1)),
        "sinh": odd(mp.sinh, mp.mpf(1)),
        "tanh": odd(mp.tanh, mp.mpf(0.625)),
        "erf": (lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, (0, 1), 1 / mp.erf(1)),
        "erfc": (lambda t: mp.log(mp.erfc(t + 1), 2), (0, ERF_LIMITS[width] - 1), mp.erfc(1) * mp.log(2) / mp.erf(1)),
        # A power multiplies its logarithm's error by as much as the largest exponent.
        "atanh": (atanh_tail, (0, ratio**2), ratio**4 * MAX_EXPONENTS[width] * 4),
    }


def rounded(number, precision):
    with mp.workprec(precision):
        return float(+number)


def polynomial(function, interval, weight, precision):
    with mp.workprec(200):
        for terms in range(2, 40):
            coefficients, error = mp.chebyfit(function, interval, terms, error=True)
            if error * weight < mp.mpf(2) ** -(precision + 2):
                return tuple(rounded(each, precision) for each in coefficients)
    raise ArithmeticError("no fit")


def pieces(number, precision):
    """Three floats whose sum is the number, largest first."""
    parts = []
    for _ in range(3):
        parts.append(rounded(number - mp.fsum(parts), precision))
    return tuple(parts)


def main():
    print('"""Made by `tools/derive_coefficients.py`. Tables are keyed by the width of the float."""\n')
    print("#: Highest power first.\nPOLYNOMIALS: dict[tuple[str, int], tuple[float, ...]] = {")
    for name in fits(32):
        for width, precision in PRECISIONS.items():
            print(f'    ("{name}", {width}): {polynomial(*fits(width)[name], precision)},')
    print("}\n\n#: Constants as sums of three floats, largest first.\nPIECES = {")
    constants = {"ln2": mp.log(2), "log2e": 1 / mp.log(2), "half_pi": mp.pi / 2, "third": mp.mpf(1) / 3}
    for name, number in constants.items():
        for width, precision in PRECISIONS.items():
            print(f'    ("{name}", {width}): {pieces(number, precision)},')
    print("}\n\n#: The bits of 2 / pi in words, after one word of zeros.\nTWO_OVER_PI = {")
    for width, exponent in MAX_EXPONENTS.items():
        words = [int(2 / mp.pi * 2 ** (width * i)) % 2**width for i in range((exponent - 1) // width + 4)]
        print(f"    {width}: ({', '.join(f'0x{word:X}' for word in words)}),")
    quarter = ", ".join(f"{width}: 0x{int(mp.nint(mp.pi / 4 * 2**width)):X}" for width in PRECISIONS)
    print(f"}}\n\n#: pi / 4 as a fraction of a word.\nQUARTER_PI = {{{quarter}}}")
    print(f"\n#: From here on, erf rounds to 1.\nERF_LIMITS = {ERF_LIMITS}")


if __name__ == "__main__":
    main()
