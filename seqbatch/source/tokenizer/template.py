"""Renders a chat as transformers does, and finds the assistant's turns in the text.

A template may mark them with `{% generation %}`. Most do not, and then a turn is what its message
adds to the text of the chat so far:

    the messages before it, and a prompt   <user>Hi<end>¶<assistant>
    the messages up to and with it         <user>Hi<end>¶<assistant>Hello<end>¶
    the turn, up to its end token                                   Hello<end>

No message's words are searched for, so it does no harm if a user repeats the assistant's. But both
texts must be how the whole chat starts. A template that rewrites earlier turns is refused.
"""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from seqbatch.base.text import printable
from seqbatch.errors import DataError
from seqbatch.source.tokenizer.definition import Definition

Message = dict[str, Any]

_TODAY = datetime(2025, 1, 1)
"""For templates that print the date. With the true one, no pack could be made or checked again."""

_MARK = "\ufdd0seqbatch\ufdd1"
"""Put on both sides of a marked turn. Unicode keeps these two code points out of all text."""

_QUESTION = {"role": "user", "content": "Which way?"}
_ANSWER = {"role": "assistant", "content": "Due north."}


class BadChatError(Exception):
    """The fault is this chat's, and the template may suit others."""


class UnsureError(DataError):
    """The fault is the template's."""


class Rendered(NamedTuple):
    text: str
    turns: list[tuple[int, int]]
    """The characters at which each of the assistant's turns starts and stops."""


class ChatTemplate:
    def __init__(self, definition: Definition) -> None:
        """Tries the template on a short chat, and refuses it unless the turn is plain to see."""
        self._name = printable(definition.name)
        self._variables = {**definition.named_tokens, "tools": None, "documents": None}
        self._eos = definition.named_tokens.get("eos_token", "")
        self._end_tokens = _end_tokens(definition)
        source = definition.chat_template or ""
        self._is_marked = bool(re.search(r"\{%[-+]?\s*generation\s*[-+]?%\}", source))
        self._prompt = ""
        self._trailer = ""
        try:
            self._template = _environment().from_string(source)
            self._usual_ends = self._find_usual_ends()
            self._try_out()
        except (jinja2.TemplateError, BadChatError) as error:
            raise DataError(
                f"Cannot use the chat template of {self._name}: {printable(str(error))}.\n"
                "Save the tokenizer to a folder, and mend the chat_template.jinja there."
            ) from None

    def render(self, messages: list[Message]) -> Rendered:
        answers = [number for number, each in enumerate(messages) if each["role"] == "assistant"]
        if not answers:
            raise BadChatError("the chat has no assistant turn")
        text = self._text(messages)
        _check_unicode(text)
        self._check_contents(messages, text)
        if self._is_marked:
            turns = self._marked_turns(messages, text)
        else:
            turns = [self._added_turn(messages, number, text) for number in answers]
        if not any(start < stop for start, stop in turns):
            raise BadChatError("the chat template leaves out the assistant's turns")
        return Rendered(text, turns)

    def _text(self, messages: list[Message], *, prompt: bool = False, mark: str = "") -> str:
        try:
            return self._template.render(
                self._variables, messages=messages, add_generation_prompt=prompt, turn_mark=mark
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise BadChatError(f"the chat template fails: {str(error).rstrip('.')}") from None

    def _check_contents(self, messages: list[Message], text: str) -> None:
        """Jinja prints what it is given, and nothing for what is missing, with no complaint."""
        for number, message in enumerate(messages):
            role, content = message["role"], message.get("content")
            if isinstance(content, str):
                continue
            is_tool = role not in ("system", "user", "assistant")  # It may return data, or nothing.
            if content is None and not is_tool and not message.get("tool_calls"):
                emptied = messages.copy()
                emptied[number] = {"role": role, "content": ""}
                if self._text(emptied) == text:
                    raise BadChatError("a message has no content")
            is_raw = isinstance(content, bytes) or (isinstance(content, list) and not is_tool)
            if is_raw and content and str(content) in text:
                raise BadChatError(
                    "the chat template prints a message's content as a Python "
                    f"{type(content).__name__} object, so it must be a string"
                )

    def _find_usual_ends(self) -> tuple[str, ...]:
        """The tokenizer's end token, and those that follow a question's or an answer's words."""
        found = [self._eos]
        for chat in ([_QUESTION], [_QUESTION, _ANSWER]):
            with suppress(BadChatError):
                _, words, ending = self._text(chat).rpartition(chat[-1]["content"])
                if words:
                    found += filter(ending.lstrip().startswith, self._end_tokens)
        return tuple(filter(None, found))

    def _try_out(self) -> None:
        """Also learns the prompt, and the trailer: what follows the end token of a turn."""
        text, turns = self.render([_QUESTION, _ANSWER])
        turn = "".join(text[start:stop] for start, stop in turns)
        header, answer, _ = turn.partition(_ANSWER["content"])
        if not answer or _QUESTION["content"] in turn:
            self._refuse("what it writes for a turn is not the assistant's message alone")
        if self._is_marked:
            return

        question = self._text([_QUESTION])
        prompted = self._text([_QUESTION], prompt=True)
        if prompted == question and header.strip():
            self._refuse("it has no generation prompt, to tell a turn's header from its words")
        self._prompt = prompted.removeprefix(question)
        _, _, ending = text.rpartition(_ANSWER["content"])
        end_token = next((token for token in self._end_tokens if token in ending), None)
        if end_token:
            _, _, self._trailer = ending.partition(end_token)

    def _marked_turns(self, messages: list[Message], text: str) -> list[tuple[int, int]]:
        between_marks = self._text(messages, mark=_MARK).split(_MARK)
        if "".join(between_marks) != text or len(between_marks) % 2 == 0:
            self._refuse("it changes the text that it has marked")
        turns = []
        start = 0
        for number, each in enumerate(between_marks):
            stop = start + len(each)
            if number % 2:
                turns.append((start, self._past_end_token(text, start, stop)))
            start = stop
        return turns

    def _past_end_token(self, text: str, start: int, stop: int) -> int:
        """Where a marked turn stops. Some templates close the mark just before the end token."""
        turn = text[start:stop].rstrip()
        if turn.endswith(self._usual_ends):
            return stop
        if not turn or turn.endswith(self._end_tokens):  # What follows may well be a header.
            return _past_token(text, stop, self._usual_ends)
        return _past_token(text, stop, self._end_tokens)

    def _added_turn(self, messages: list[Message], number: int, text: str) -> tuple[int, int]:
        is_last = number == len(messages) - 1
        through = text if is_last else self._text(messages[: number + 1])
        if not text.startswith(through):
            # Some end a whole chat with one more end token, or with another than the usual one.
            through = through.removesuffix(self._eos)
            if not through.rstrip().endswith(self._usual_ends):
                through += text[len(through) : _past_token(text, len(through), self._usual_ends)]
        if number:
            before = self._text(messages[:number], prompt=True)
        elif self._prompt and through.count(self._prompt) == 1:  # Few can render no messages.
            before = through[: through.index(self._prompt)] + self._prompt
        else:
            raise BadChatError("the assistant speaks first, and the template hides where")
        if not text.startswith(through) or not through.startswith(before):
            self._refuse("the start of a chat does not render as the start of the whole")

        if self._trailer and through.endswith(self._trailer):
            through = through.removesuffix(self._trailer)
        elif through.rstrip().endswith(self._end_tokens):
            through = through.rstrip()
        return len(before), len(through)

    def _refuse(self, reason: str) -> NoReturn:
        raise UnsureError(
            f"Cannot be sure of the assistant's turns in the chat template of {self._name}: "
            f"{reason}.\nSave the tokenizer to a folder, and in its chat_template.jinja put "
            "{% generation %} and {% endgeneration %} around the assistant's words and end token."
        )


def _check_unicode(text: str) -> None:
    """JSON can spell what UTF-8 cannot, and no tokenizer takes it."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadChatError("a message holds half of a surrogate pair") from None


def _end_tokens(definition: Definition) -> tuple[str, ...]:
    """The tokens that may end a turn, the likeliest first."""
    eos = definition.named_tokens.get("eos_token")
    special = [token for token, is_special in definition.added_tokens.items() if is_special]
    return (eos, *special) if eos else tuple(special)


def _past_token(text: str, place: int, tokens: tuple[str, ...]) -> int:
    """Past one of `tokens` that comes next, after at most one space. Otherwise `place`."""
    after = place + 1 if text.startswith((" ", "\n"), place) else place
    for token in tokens:
        if text.startswith(token, after):
            return after + len(token)
    return place


class _Generation(Extension):
    """`{% generation %}`, which writes the variable `turn_mark` on both sides of its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        opening = nodes.Output([nodes.Name("turn_mark", "load")])
        closing = nodes.Output([nodes.Name("turn_mark", "load")])
        return [opening, nodes.Scope(body), closing]


def _environment() -> jinja2.Environment:
    """With the settings and the functions that transformers gives a template."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = lambda pattern: _TODAY.strftime(pattern)
    return environment


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own would escape HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
