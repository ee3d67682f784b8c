"""Derives the constants of `vyre_py/lower/math/coefficients.py`, and prints that file.

Each polynomial is the shortest Chebyshev fit whose error is under a quarter of an ulp of the function it serves.
"""

import mpmath as mp

PRECISIONS = {32: 24, 64: 53}
MAX_EXPONENTS = {32: 127, 64: 1023}
mp.mp.prec = 1400


def odd(function, limit):
    """P with f(x) = x + x^3 P(x^2), and how much an error in P counts."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, (0, limit**2), limit**3 / function(limit)


def fits():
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
    for name, fit in fits().items():
        for width, precision in PRECISIONS.items():
            print(f'    ("{name}", {width}): {polynomial(*fit, precision)},')
    print("}\n\n#: Constants as sums of three floats, largest first.\nPIECES = {")
    for name, number in {"ln2": mp.log(2), "log2e": 1 / mp.log(2), "half_pi": mp.pi / 2}.items():
        for width, precision in PRECISIONS.items():
            print(f'    ("{name}", {width}): {pieces(number, precision)},')
    print("}\n\n#: The bits of 2 / pi in words, after one word of zeros.\nTWO_OVER_PI = {")
    for width, exponent in MAX_EXPONENTS.items():
        words = [int(2 / mp.pi * 2 ** (width * i)) % 2**width for i in range((exponent - 1) // width + 4)]
        print(f"    {width}: ({', '.join(f'0x{word:X}' for word in words)}),")
    quarter = ", ".join(f"{width}: 0x{int(mp.nint(mp.pi / 4 * 2**width)):X}" for width in PRECISIONS)
    print(f"}}\n\n#: pi / 4 as a fraction of a word.\nQUARTER_PI = {{{quarter}}}")


if __name__ == "__main__":
    main()
