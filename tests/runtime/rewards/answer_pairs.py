"""Seeded pairs of a response and a ground truth, many of them right or nearly so."""

import random

WORDS = ["listen", "silent", "Yes", "no", "east", "seat", "an apple", "even", "Monday", "square", "None", "İs"]
UNITS = [" cm", "\\text{ cm}", " \\text{ square units}", "^\\circ", "^{\\circ}", " degrees", " liters", "\\text{m}"]
UNITS += ["\\%", "%", " million", " dollars", "\\mbox{ inches}^2", "_2", "\\pi", " \\pi", "!", ".", ".0", ".00001"]
WRAPS = ["\\text{@}", "\\textbf{(@)}", "$@$", "\\$@", "$@", "x = @", "abc=@", "{@}", "(@)", " @ ", "\\left(@\\right)"]
WRAPS += ["\\overline{@}", "-@", "- @", "\\text{ @}", "\\boxed{@}", '"@"', "[@]", "@\n"]
SCRAPS = ["\\frac", "\\sqrt", "\\\\", "\\!", ",\\!", "{,}", "{", "}", " ", ",", "=", "\\text{ ", ".", "\n", "0", "/"]
FORMATS = ["\\boxed{@}", "So it is $\\boxed{@}$.", "<think>hm</think> \\boxed{@}", "$\\boxed @$", "\\fbox{@}", "@"]
FORMATS += ["Answer: @", "answer :\n@\nBye", "Answer: \\boxed{@}", "The answer is @. Done", "@ is the answer", "#### @"]
FORMATS += ["we get @", "\\boxed{1} no, \\boxed{@}", "\\boxed{@", "#### 1\n#### @", "#### @ Answer: @" + " so" * 99]


def spellings(rng):
    """Ways to write one answer, and some near misses."""
    a, b, c = (rng.randint(1, 12) for _ in range(3))
    big, letters = rng.randint(1000, 9999999), rng.sample("ABCD", rng.randint(1, 4))
    pairs = [f"{a}, {b}", f"{b}, {a}", f"{a},{b}", f"{a}.0, {b}", f"{a}, {b}, {c}", f"{a}\\pi, {b}", f"{a}, \\infty"]
    matrices = [f"\\begin{{pmatrix}} {a} {joint} {b} \\end{{pmatrix}}" for joint in ("\\\\", "&", "\\")]
    kinds = [
        [str(a), f"{a}.0", f"0{a}", str(a * 100), str(a / 100), f"{a + 1}-1", f"{a - 1}.99999999", f"{a}e0"],
        [str(big), f"{big:,}", f"{big:,}".replace(",", "{,}"), f"{big:,}".replace(",", ",\\!"), str(big + 1)],
        [f"\\frac{{{a}}}{{{b}}}", f"\\dfrac{a}{b}", f"{a}/{b}", f"{2 * a}/{2 * b}", str(a / b), f"\\tfrac{a}{{{b}}}"],
        ["0.5", ".5", "1/2", "\\frac12", "50\\%", "50", f"{a} 1/2", f"{a}\\frac{{1}}{{2}}", f"{a}.5"],
        [f"{a}\\sqrt{b}", f"{a}\\sqrt{{{b}}}", f"\\sqrt{{{a * a * b}}}", f"{a} \\cdot \\sqrt {b}", f"{a * b**0.5:.4f}"],
        [f"{a}\\pi", f"\\pi*{a}", f"{a * 3.14:.2f}", f"{a * 3.14159:.4f}", f"{2 * a}\\pi/2", f"{a}π"],
        [f"x^2+{a}x", f"x(x+{a})", f"{a}x + x^{{2}}", f"y^2+{a}y", f"{a}xy", f"{a}yx"],
        ["".join(letters), "".join(letters[::-1]), ", ".join(letters), " and ".join(letters), letters[0].lower()],
        rng.sample(WORDS, 2),
        [*pairs, f"{a} or {b}"],
        [rng.choice(pairs[:4]).join(ends) for ends in ("()", "()", "[]", "(]", ("\\{", "\\}"), ("Point(", ")"))],
        [*(rng.choice(pairs).join(ends) for ends in ("()", "[)", "[]")), f"Interval.Ropen({a}, {b})"],
        [*matrices, f"[{a}, {b}]", f"[[{a}, {b}]]", f"Matrix([{a}, {b}])", f"Matrix([[{a}], [{b}]])"],
    ]
    return rng.choice(kinds + kinds[:2])


def varied(text, rng):
    if rng.random() < 0.2:
        text += rng.choice(UNITS)
    if rng.random() < 0.2:
        text = rng.choice(WRAPS).replace("@", text)
    while rng.random() < 0.12:
        place = rng.randint(0, len(text))
        text = text[:place] + rng.choice(SCRAPS) + text[place:]
    return text


def generate(seed, count, usual):
    """Half of the responses are in the `usual` format."""
    rng = random.Random(seed)
    for _ in range(count):
        answer, truth = (varied(one, rng) for one in rng.choices(spellings(rng), k=2))
        yield (usual if rng.random() < 0.5 else rng.choice(FORMATS)).replace("@", answer), truth
