"""Random scripts, built from a seed."""

import random

SETUP = """a='x y' b=k.v/w.tar.gz c= d=' 1,2 ,,3 ' n=3 m=-7; v=(p 'q r' '' s.t); declare -A h=([k]=1 [l]='2 3')
set -- one 't w o' ''
f() { local a=$1; shift; p "$a" "$@"; return $#; }
"""
_SCALARS = ["a", "b", "c", "d", "n", "u", "1", "2", "4", "v[1]", "v[n]", "v[-1]", "h[l]"]
_LISTS = ["v[@]", "v[*]", "@", "*"]
_GLOBS = ["*", "?", ".", "x", "[a-k]", "[!.]", "*.", ".*", "t", " ", '"*"', "\\.", ",", "$n", "@(k|x)", "+([a-z])"]
_OPERATORS = ["+", "-", "*", "/", "%", "<", ">", "<=", ">=", "==", "!=", "&", "|", "^", "&&", "||", "<<", ">>"]


class Grammar(random.Random):
    def pick(self, *choices):
        choice = self.choice(choices)
        return choice() if callable(choice) else choice

    def several(self, make, most, separator=""):
        return separator.join(make() for _ in range(self.randint(1, most)))

    def number(self, depth=2):
        if not depth:
            return self.pick("0", "1", "2", "7", "0x10", "n", "m", "$n", "${#a}", "u", "${#v[@]}", "h[k]")

        def inner():
            return self.number(depth - 1)

        return self.pick(
            inner,
            lambda: f"{inner()} {self.choice(_OPERATORS)} {inner()}",
            lambda: f"{inner()}{self.choice(_OPERATORS)}{inner()}",
            lambda: f"({inner()})",
            lambda: f"{self.choice('-+!~')} {inner()}",
            lambda: f"({inner()} ? {inner()} : {inner()})",
            lambda: f"(i {self.pick('=', '+=', '*=')} {inner()})",
            lambda: self.pick("(i++)", "(--i)", "2 ** 3"),
        )

    def glob(self):
        return self.several(lambda: self.choice(_GLOBS), 3)

    def expansion(self, depth):
        name = self.choice(_SCALARS)
        # Inside a quoted `${X:-...}` bash has quirks of its own for lists and for names without braces.
        either = self.choice(_SCALARS + _LISTS * (depth > 1))
        return self.pick(
            f"${{{either}}}",
            f"${self.choice('abcdnu12#' if depth > 1 else '12#')}",
            f"${{#{either}}}",
            lambda: f"${{{name}{self.pick('-', ':-', '+', ':+')}{self.word(depth - 1)}}}",
            lambda: f"${{{either}{self.pick('#', '##', '%', '%%')}{self.glob()}}}",
            lambda: f"${{{either}{self.pick('/', '//', '/#', '/%')}{self.glob()}/{self.pick('', '_', '$n', '<&>')}}}",
            lambda: f"${{{either}{self.pick('^', '^^', ',,')}}}",
            lambda: f"${{{either}:{self.pick('1', '2', ' -2', 'n')}{self.pick('', ':1', ':2')}}}",
            lambda: f"$(( {self.number()} ))",
            lambda: f"$(echo {self.word(depth - 1)})",
        )

    def word(self, depth=2):
        def part():
            literal = self.pick("k=", "a.b", "-", "1", "[a,b]", ":", "/", "é")
            if depth <= 0:
                return literal
            return self.pick(
                literal,
                lambda: self.pick("'s q'", "''", '""', "\\ ", "\\$", "$'\\t'"),
                lambda: self.expansion(depth),
                lambda: f'"{self.expansion(depth)}"',
                lambda: f'"{literal} {self.expansion(depth)}"',
            )

        return self.several(part, 3)

    def words(self):
        return self.several(lambda: self.pick(self.word, self.word, lambda: self.word(1) + "/{x,y}", "{1..2}"), 3, " ")

    def regex(self, depth=2):
        def item():
            atom = self.pick(
                "k", ".", "[a-t]", "[^.]", "\\.", "w", lambda: f"({self.regex(depth - 1)})" if depth else "r"
            )
            return atom + self.pick("", "", "*", "+", "?", "{1,2}")

        return self.several(lambda: self.several(item, 3), 2, "|")

    def condition(self):
        return self.pick(
            lambda: f'[ {self.pick("-z", "-n", "! -z")} "{self.expansion(1)}" ]',
            lambda: f'[ "{self.expansion(1)}" {self.pick("=", "!=")} "$a" ]',
            lambda: f"[[ ${self.choice('abcd')} == {self.glob().replace(' ', '?')} ]]",
            lambda: f"[[ $b =~ {self.regex()} ]]",
            lambda: f"[[ $n {self.pick('-lt', '-ge', '-eq')} 3 {self.pick('&&', '||')} -n $c ]]",
            lambda: f"(( {self.number()} ))",
            lambda: f"f {self.words()}",
        )

    def statement(self, depth=2):
        def body():
            return self.several(lambda: self.statement(depth - 1), 2, self.pick("; ", "\n"))

        simple = [
            lambda: f"p {self.words()}",
            lambda: f"p {self.words()}",
            lambda: f"{self.choice('abc')}{self.pick('=', '+=')}{self.word()}",
            lambda: f"v+=({self.words()})",
            lambda: f"{self.condition()}; p $? $BASH_REMATCH",
            lambda: f'IFS={self.pick(",", "., ", " ")!r} read -r a c <<< "$d$b"',
            lambda: self.pick("shift", "unset c", "set -e", "set -u"),
        ]
        compound = [
            lambda: f"if {self.condition()}; then {body()}; else {body()}; fi",
            lambda: f"{self.condition()} {self.pick('&&', '||')} {{ {body()}; }}",
            lambda: f"for c in {self.word(1)} z; do {body()}; {self.pick(':', 'break', 'continue')}; done",
            lambda: f"for ((j{depth}=0; j{depth}<2; j{depth}++)); do {body()}; done",
            lambda: f"case ${self.choice('abd')} in {self.glob().replace(' ', '?')}) {body()};; *) {body()};; esac",
            lambda: f"( {body()} )",
        ]
        return self.pick(*simple, *compound * (depth > 0))

    def script(self):
        return SETUP + self.several(self.statement, 3, "\n") + '\np "$a" "$b" "${c-}" "${v[@]}"'
