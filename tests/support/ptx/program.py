"""From the text of one kernel to its instructions."""

import re
from typing import NamedTuple


class Fault(Exception):
    """The kernel did what a GPU forbids or leaves undefined, or what the emulator does not know."""


class Instruction(NamedTuple):
    """`@guard opcode.modifiers operands`. An operand in braces is a list."""

    guard: str | None
    opcode: str
    modifiers: list[str]
    operands: list
    text: str


class Program(NamedTuple):
    instructions: list[Instruction]
    labels: dict[str, int]


_LABEL = re.compile(r"([$\w]+):\s")
_INSTRUCTION = re.compile(r"(?:@(\S+) )?([\w.:]+) ?(.*)")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")


def parse(ptx):
    body = ptx[ptx.index("{", ptx.index(".entry")) : ptx.index("$L__func_end0:")]
    body = re.sub(r"//.*|\.loc\s.*", "", body)
    program = Program([], {})
    for statement in body.split(";"):
        for label in _LABEL.findall(statement):
            program.labels[label] = len(program.instructions)
        # A brace before an instruction only opens or closes the scope of a register's name.
        text = " ".join(_LABEL.sub("", statement).split()).lstrip("{} ")
        if text and not text.startswith((".reg", ".pragma")):
            program.instructions.append(_instruction(text))
    return program


def _instruction(text):
    guard, name, rest = _INSTRUCTION.fullmatch(text).groups()
    opcode, *modifiers = name.split(".")
    operands = [each.replace(" ", "") for each in _OPERAND.findall(rest)]
    operands = [each[1:-1].split(",") if each[0] == "{" else each for each in operands]
    return Instruction(guard, opcode, modifiers, operands, text)
