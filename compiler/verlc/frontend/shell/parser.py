"""Reads lists, pipelines and compound commands."""

import re

from verlc.core.source import Position
from verlc.frontend.shell import syntax
from verlc.frontend.shell.limits import Budget
from verlc.frontend.shell.scanner import NAME
from verlc.frontend.shell.simple_parser import SimpleParser
from verlc.frontend.shell.syntax import Block, Command, ParsedScript, ShellSyntaxError, ShellWord, Test
from verlc.frontend.shell.values import Locator, Value

_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|for|select|while|until|do|done|case|esac|in|function|time|coproc|[{}!]|\[\[|\]\])"
    r"(?=[ \t\n|&;()<>]|\\\n|\Z)"
)
_FUNCTION = re.compile(r"""([^ \t\n|&;()<>'"\\$`=]+)[ \t]*\([ \t]*\)""")
_LIST_END = re.compile(r"\)|;[;&]|\Z")
_CLOSING = frozenset(("then", "elif", "else", "fi", "do", "done", "esac", "}"))


def parse(text: str, locator: Locator, budget: Budget) -> ParsedScript:
    parser, lines = Parser(text, locator, budget), []
    try:
        parser.skip_lines()
        while parser.at < len(text):
            commands = [parser.statement()]
            while parser.peek() not in ("\n", ""):
                commands.append(parser.statement())
            parser.skip_lines()
            lines.append(commands)
    except ShellSyntaxError as error:
        return ParsedScript(lines, error)
    return ParsedScript(lines, None)


class Parser(SimpleParser):
    def commands_until(self, closer: str, opened_at: int) -> Block:
        block = self._block(may_be_empty=True)
        if closer and not self.peek():
            raise self.unclosed(self.text[opened_at : self.text.index("(", opened_at) + 1], closer, opened_at)
        if self.peek() != closer:
            raise self.unexpected()
        self.at += len(closer)
        return block

    def _keyword(self) -> str:
        return found[0] if (found := _KEYWORD.match(self.text, self.at)) else ""

    def _take_keyword(self, keyword: str) -> bool:
        return self._keyword() == keyword and self.take(keyword)

    def _expect(self, keyword: str, opener: str, opened_at: int) -> None:
        if not self._take_keyword(keyword):
            raise self.unexpected(f"`{keyword}`") if self.peek() else self.unclosed(opener, keyword, opened_at)

    def _since(self, start: int) -> Position:
        return self.locator.locate(start, self.at)

    def _block(self, *, may_be_empty: bool = False) -> Block:
        commands = []
        with self.budget:
            self.skip_lines()
            while not _LIST_END.match(self.text, self.at) and self._keyword() not in _CLOSING:
                commands.append(self.statement())
                self.skip_lines()
        if not commands and not may_be_empty and self.peek():
            raise self.unexpected("a command")
        return Block(commands)

    def statement(self) -> Command:
        """Pipelines joined by `&&` and `||`, with the `;` or `&` after them."""
        start = self.at
        command = self._pipeline()
        rest = []
        while (operator := self.text[self.at : self.at + 2]) in ("&&", "||"):
            self.at += 2
            self.skip_lines()
            rest.append((operator, self._pipeline()))
        command = syntax.AndOr(command, rest) if rest else command
        if operator[:1] == "\n" or _LIST_END.match(self.text, self.at):
            return command
        if self.take("&"):
            command = syntax.Subshell(command, "background", self._since(start))
        elif not self.take(";") and self._keyword() not in _CLOSING:
            raise self.unexpected()
        self.skip_blanks()
        return command

    def _pipeline(self) -> Command:
        start, negated = self.at, False
        while (keyword := self._keyword()) in ("!", "time", "coproc"):
            self.budget.spend()
            negated ^= keyword == "!"
            prefix = re.compile(rf"time[ \t]+-p\b|coproc[ \t]+{NAME}(?=[ \t]+[{{(])|\w+|!").match(self.text, self.at)
            self.at = prefix.end() if prefix else self.at
            self.skip_blanks()
            if self.peek() in ("\n", ";", ""):
                return Block([])
        commands = [self._command(keyword)]
        while self.text.startswith("|", self.at) and not self.text.startswith("||", self.at):
            self.at += 2 if self.text.startswith("|&", self.at) else 1
            self.skip_lines()
            commands.append(self._command(self._keyword()))
        return syntax.Pipeline(commands, negated, self._since(start)) if negated or len(commands) > 1 else commands[0]

    def _command(self, keyword: str) -> Command:
        self.budget.spend(2)
        start = self.at
        if keyword == "function":
            self.at += len(keyword)
            self.skip_blanks()
            found = _FUNCTION.match(self.text, self.at)
            self.at = found.end() if found else self.at
            return self._function(found[1] if found else self.needed_word("a name").plain or "", start)
        if (keyword and keyword != "time") or self.text.startswith("(", start):
            return self._redirected(self._compound(keyword))
        if found := _FUNCTION.match(self.text, start):
            self.at = found.end()
            return self._function(found[1], start)
        return self.simple()

    def _function(self, name: str, start: int) -> Command:
        position = self._since(start)
        self.skip_lines()
        return syntax.Function(name, self._redirected(self._compound(self._keyword())), position)

    def _redirected(self, command: Command) -> Command:
        redirects = []
        self.skip_blanks()
        while redirect := self.redirect():
            redirects.append(redirect)
            self.skip_blanks()
        return syntax.Redirected(command, redirects) if redirects else command

    def _compound(self, keyword: str) -> Command:
        start = self.at
        if self.take("((") and (expression := self.arithmetic(start)):
            return Test("((", [expression], [], expression.position)
        self.at = start
        if self.take("("):
            return syntax.Subshell(self.commands_until(")", start), "parentheses", self._since(start))
        if keyword not in ("{", "if", "while", "until", "for", "select", "case", "[["):
            raise self.unexpected()
        self.at += len(keyword)
        if keyword == "{":
            block = self._block()
            self._expect("}", "{", start)
            return block
        if keyword == "[[":
            test = self._test("||")
            self._expect("]]", "[[", start)
            return test
        if keyword in ("while", "until"):
            position, condition = self._since(start), self._block()
            return syntax.While(condition, keyword == "until", self._loop_body(keyword, start), None, position)
        return self._if(start) if keyword == "if" else self._case(start) if keyword == "case" else self._for(start)

    def _if(self, start: int) -> Command:
        branches: list[tuple[Block, Block]] = []
        while not branches or self._take_keyword("elif"):
            condition = self._block()
            self._expect("then", "if", start)
            branches.append((condition, self._block()))
        otherwise = self._block() if self._take_keyword("else") else None
        self._expect("fi", "if", start)
        return syntax.If(branches, otherwise)

    def _loop_body(self, opener: str, start: int) -> Command:
        self.skip_blanks()
        self.take(";")
        self.skip_lines()
        if self._keyword() == "{":
            return self._compound("{")
        self._expect("do", opener, start)
        body = self._block()
        self._expect("done", opener, start)
        return body

    def _for(self, start: int) -> Command:
        position = self._since(start)
        self.skip_blanks()
        if self.take("(("):
            return self._counting_for(start, position)
        name = self.needed_word("a variable").plain or ""
        self.skip_lines()
        words = [ShellWord([syntax.Parameter("@", True, 0, 0)], None, position, Value("", position))]
        if self._take_keyword("in"):
            words = []
            self.skip_blanks()
            while found := self.arguments():
                words += found
                self.skip_blanks()
        return syntax.For(name, words, self._loop_body("for", start), position)

    def _counting_for(self, start: int, position: Position) -> Command:
        clauses: list[Command] = []
        for closer in (";", ";", "))"):
            begin = self.at
            expression = self.until(";)", quoted=True, opened_at=start)
            is_written = self.text[begin : self.at].strip()
            clauses.append(Test("((", [expression], [], expression.position) if is_written else Block([]))
            if not self.take(closer):
                raise self.unexpected(f"`{closer}`")
        first, condition, step = clauses
        loop = syntax.While(condition, False, self._loop_body("for", start), step, position)
        # Negated, so that a first expression of 0 does not trip `set -e`.
        return Block([syntax.Pipeline([first], True, position), loop])

    def _case(self, start: int) -> Command:
        subject = self.needed_word("a word")
        self.skip_lines()
        self._expect("in", "case", start)
        arms = []
        self.skip_lines()
        while self.peek() and self._keyword() != "esac":
            self.take("(")
            patterns: list[ShellWord] = []
            while not patterns or self.take("|"):
                patterns.append(self.needed_word("a pattern"))
                self.skip_blanks()
            if not self.take(")"):
                raise self.unexpected("`)`")
            body = self._block(may_be_empty=True)
            terminator = next((token for token in (";;&", ";;", ";&") if self.take(token)), None)
            arms.append((patterns, body, terminator or ";;"))
            self.skip_lines()
            if not terminator:
                break
        self._expect("esac", "case", start)
        return syntax.Case(subject, arms)

    def _test(self, joiner: str) -> Test:
        start = self.at
        tests: list[Test] = []
        while not tests or self.take(joiner):
            tests.append(self._test("&&") if joiner == "||" else self._single_test())
            self.skip_lines()
        return Test(joiner, [], tests, self._since(start)) if len(tests) > 1 else tests[0]

    def _single_test(self) -> Test:
        self.skip_lines()
        start = self.at
        with self.budget:
            if self._take_keyword("!"):
                return Test("!", [], [self._single_test()], self._since(start))
            if self.take("("):
                test = self._test("||")
                if not self.take(")"):
                    raise self.unexpected("`)`")
                return test
        left = self._test_word()
        if left.plain in syntax.UNARY_TESTS:
            return Test(left.plain, [self._test_word()], [], self._since(start))
        self.skip_blanks()
        found = re.compile(r"[<>]|(?:[=!]=|=~?|-[a-z]{2})(?=[ \t]|\\\n)").match(self.text, self.at)
        if not found or (found[0] not in syntax.BINARY_TESTS and found[0] != "=~"):
            return Test("-n", [left], [], left.position)
        self.at = found.end()
        return Test(found[0], [left, self._test_word(regex=found[0] == "=~")], [], self._since(start))

    def _test_word(self, *, regex: bool = False) -> ShellWord:
        self.skip_blanks()
        if self._keyword() == "]]":
            raise self.unexpected("an operand")
        return self.needed_word("an operand", regex=regex)
