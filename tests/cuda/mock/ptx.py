"""Assembles the PTX that NVRTC writes into the instructions of program.h."""

import re
from collections import namedtuple

import numpy as np

from tests.cuda.mock.native import HERE

ENUMS = {
    enum: {name.lower(): number for number, name in enumerate(re.findall(r"\w+", names))}
    for enum, names in re.findall(r"enum (\w+) \{(.*?)\}", (HERE / "program.h").read_text(), re.DOTALL)
}
OPERATIONS, MODES, ROUNDINGS, FLAGS, KINDS, REGISTERS = map(
    ENUMS.get, ("Operation", "Mode", "Rounding", "Flag", "Kind", "Register")
)
SPACES = dict.fromkeys(("local", "param"), ENUMS["Space"]["frame"]) | {"shared": ENUMS["Space"]["shared"]}
TYPES = {"pred": (KINDS["unsigned"], 1)} | {
    f"{letter}{bits}": (KINDS[kind], bits)
    for letter, kind in {"b": "unsigned", "u": "unsigned", "s": "signed", "f": "float"}.items()
    for bits in (8, 16, 32, 64)
}
# Modifiers that change nothing when one thread runs at a time.
IGNORED = {"global", "const", "nc", "uni", "sync", "aligned", "full", "wrap", "noftz", "relaxed", "gpu", "cta", "sys"}
COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge", "nan": "unordered"}
COOPERATIVE = {OPERATIONS[name] for name in ("bar", "warp_bar", "shfl", "vote")}
DYNAMIC_SHARED = 2**16  # where `extern __shared__` starts
SHARED_GAP = 64  # bytes between two shared arrays, so that overrunning one is seen

_NOISE = re.compile(r"//.*|/\*.*?\*/|^\s*\.(?:version|target|address_size|file|loc|maxntid|minnctapersm)\b.*", re.M)
_FUNCTION = re.compile(r"\s*(?:\.\w+\s+)*?\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?[^{;]*([{;])")
_TOKEN = re.compile(r"\s*(?:([{}])|([\w$]+):(?!:)|([^;]*);)")
_VARIABLE = re.compile(r"\.([bsuf]\d+)\s+(?:\.[\w.]+\s+|\d+\s+)*([\w$%]+)(?:\[(\d*)\])?\s*(?:=(.*))?$", re.DOTALL)
_STATEMENT = re.compile(r"(?:@(!?)(\S+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)

# An operand is a register's number, a Constant, or the name of a label, whose place becomes a constant.
Constant = namedtuple("Constant", "value")
Slot = namedtuple("Slot", "value size")  # a variable in the frame; as an operand, the constant that is its offset
Function = namedtuple("Function", "results parameters caller")
ZERO, SINK, TEMPORARY = Constant(0), REGISTERS["sink"], REGISTERS["temporary"]


def _split(text):
    return [part.strip() for part in re.findall(r"(?:\{[^}]*\}|\([^)]*\)|[^,])+", text) if part.strip()]


def _items(text):
    """The members of a vector or of an argument list, or the one operand that `text` is."""
    return _split(text[1:-1]) if text[0] in "{(" else [text]


class Program:
    """One kernel of a PTX module, with the functions that it may call. None may be recursive."""

    def __init__(self, ptx, kernel):
        self.globals, self.shared = [], []  # arrays, and (begin, end) for each shared variable
        self.frame_bytes, self._register_count = 0, REGISTERS["first_constant"]
        self._rows, self._labels, self._functions = [], {}, {}
        special = {f"%{name.replace('_', '.')}": number for name, number in REGISTERS.items()}
        self._scopes = [special | {"_": SINK, "WARP_SZ": Constant(32)}]

        text = _NOISE.sub("", ptx).rstrip()
        (header,) = (m for m in re.finditer(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)", text) if m[1] == kernel)
        self.parameters = [self._allocate(parameter)[1] for parameter in _split(header[2])]
        self.parameter_bytes, self._kernel = self.frame_bytes, kernel
        self._read_module(text)
        self._link()

    # ---- Declarations

    def _read_module(self, text):
        position = 0
        while position < len(text):
            if not (header := _FUNCTION.match(text, position)):
                end = text.index(";", position)
                self._declare(text[position:end].strip())
                position = end + 1
                continue
            kind, results, name, parameters, opening = header.groups("")
            results, parameters, position = _split(results), _split(parameters), header.end()
            if name == self._kernel:
                self._functions[name] = Function([], self.parameters, None)
            elif name not in self._functions:
                slots = ([self._allocate(variable)[1] for variable in group] for group in (results, parameters))
                self._functions[name] = Function(*slots, None if kind == "entry" else self._new_register())
            if opening == "{":
                self._function, self._labels[name] = self._functions[name], len(self._rows)
                names = [_VARIABLE.search(variable)[2] for variable in results + parameters]
                self._scopes.append(dict(zip(names, self._function.results + self._function.parameters)))
                position = self._read_body(text, position)

    def _read_body(self, text, position):
        while len(self._scopes) > 1:
            token = _TOKEN.match(text, position)
            (brace, label, statement), position = token.groups(), token.end()
            if brace == "{":
                self._scopes.append({})
            elif brace:
                self._scopes.pop()
            elif label:
                self._labels[label] = len(self._rows)
            elif statement.startswith("."):
                self._declare(statement.strip())
            elif statement:
                try:
                    self._assemble(statement)
                except KeyError as error:
                    raise NotImplementedError(f"the mock lacks {error} in the PTX instruction {statement}") from None
        return position

    def _new_register(self):
        self._register_count += 1
        return self._register_count - 1

    def _allocate(self, declaration):
        kind, name, count, _ = _VARIABLE.search(declaration).groups()
        slot = Slot(-(-self.frame_bytes // 16) * 16, TYPES[kind][1] // 8 * int(count or 1))
        self.frame_bytes = slot.value + slot.size
        return name, slot

    def _declare(self, declaration):
        scope = self._scopes[-1]
        if declaration.startswith(".pragma"):
            return
        if declaration.startswith(".reg"):
            for name, count in re.findall(r"([\w$%]+)(?:<(\d+)>)?", re.sub(r"\.reg\s*\.\w+", "", declaration)):
                # A numbered register gets a place only when it is used.
                scope |= dict.fromkeys([f"{name}{i}" for i in range(int(count))] if count else [name])
            return
        if declaration.startswith((".local", ".param")):
            scope.update([self._allocate(declaration)])
            return
        kind, name, count, values = _VARIABLE.search(declaration).groups()
        array = np.zeros(int(count or 1), f"u{TYPES[kind][1] // 8}")
        if ".shared" not in declaration:
            values = [self._operand(value).value for value in _items(values.strip())] if values else []
            array[: len(values)] = np.array(values, np.uint64)
            self.globals.append(array)
            scope[name] = Constant(array.ctypes.data)
        elif count == "":
            scope[name] = Constant(DYNAMIC_SHARED)
        else:
            begin = (self.shared[-1][1] // 16 * 16 if self.shared else 0) + SHARED_GAP
            self.shared.append((begin, begin + array.nbytes))
            scope[name] = Constant(begin)

    # ---- Instructions

    def _operand(self, text):
        for scope in reversed(self._scopes):
            if text in scope:
                if scope[text] is None:
                    scope[text] = self._new_register()
                return scope[text]
        if text[0] == "!":
            self._emit("not", [REGISTERS["second_temporary"], text[1:]], ["pred"])
            return REGISTERS["second_temporary"]
        if text[:2] in ("0f", "0F", "0d", "0D"):
            return Constant(int(text[2:], 16))
        if text[0] in "-0123456789":
            return Constant(int(text.removesuffix("U"), 0) % 2**64)
        raise KeyError(text)

    def _address(self, text):
        base, _, offset = text[1:-1].partition("+")
        return base.strip(), int(offset or "0", 0)

    def _emit(self, name, operands, modifiers=(), alignment=1, label=None):
        operands = [self._operand(operand) if isinstance(operand, str) else operand for operand in operands]
        operands += [label] * bool(label)
        types, mode, rounding, flags, space = [], 0, 0, 0, 0
        for modifier in modifiers:
            if modifier in TYPES:
                types.append(TYPES[modifier])
            elif modifier in ROUNDINGS:
                rounding = ROUNDINGS[modifier]
            elif modifier in FLAGS:
                flags |= 1 << FLAGS[modifier]
            elif modifier in SPACES:
                space = SPACES[modifier]
            elif modifier not in IGNORED:
                mode = MODES[modifier]
        types = types or [TYPES["b64"]]
        if flags >> FLAGS["sat"] & 1 and all(kind != KINDS["float"] for kind, _ in types):
            raise KeyError("sat")
        guard, expected = self._guard
        fields = [OPERATIONS[name], expected, mode, rounding, flags, space, alignment, *types[0], *types[-1]]
        self._rows.append((fields, [guard, *operands, *[SINK] * (6 - len(operands))]))

    def _assemble(self, statement):
        negated, guard, opcode, operands = _STATEMENT.match(statement).groups()
        self._guard = (self._operand(guard), int(not negated)) if guard else (ZERO, 0)
        name, *modifiers = opcode.split(".")
        if special := getattr(self, f"_assemble_{name}", None):
            special(_split(operands), modifiers)
        elif name not in ("membar", "fence", "prefetch"):
            self._emit(name, _split(operands), modifiers)

    def _access(self, name, values, address, modifiers):
        """A vector is moved one element at a time. Its first element must have the alignment of the whole."""
        values, (base, offset), size = _items(values), self._address(address), TYPES[modifiers[-1]][1] // 8
        modifiers = [modifier for modifier in modifiers if modifier not in ("v2", "v4")]
        for i, value in enumerate(values):
            place = Constant((offset + i * size) % 2**64)
            self._emit(name, [value, base, place], modifiers, size if i else size * len(values))

    def _assemble_ld(self, operands, modifiers):
        self._access("ld", *operands, modifiers)

    def _assemble_st(self, operands, modifiers):
        self._access("st", *reversed(operands), modifiers)

    def _assemble_atom(self, operands, modifiers):
        (result, address, *values), size = operands, TYPES[modifiers[-1]][1] // 8
        base, offset = self._address(address)
        modifiers = [f"atom_{modifier}" if f"atom_{modifier}" in MODES else modifier for modifier in modifiers]
        self._emit("atom", [result, base, Constant(offset % 2**64), *values], modifiers, size)

    def _assemble_red(self, operands, modifiers):
        self._assemble_atom(["_", *operands], modifiers)

    def _assemble_cvta(self, operands, modifiers):
        self._emit("cvta_to" if modifiers[0] == "to" else "cvta", operands, modifiers[-2:])

    def _assemble_mov(self, operands, modifiers):
        targets, sources = map(_items, operands)
        width = TYPES[modifiers[-1]][1] // max(len(targets), len(sources))
        if len(targets) > 1:
            for i, target in enumerate(targets):
                self._emit("shr", [target, *sources, Constant(i * width)])
        elif len(sources) > 1:
            for i, source in enumerate(sources):
                self._emit("bfi", [TEMPORARY, source, TEMPORARY, Constant(i * width), Constant(width)])
            self._emit("mov", [*targets, TEMPORARY])
        elif modifiers == ["pred"]:
            self._emit("and", [*operands, Constant(1)], modifiers)
        else:
            self._emit("mov", operands)

    def _assemble_setp(self, operands, modifiers):
        (results, a, b, *other), (comparison, *modifiers) = operands, modifiers
        join = modifiers.pop(0) if other else None
        result, _, opposite = results.partition("|")
        self._emit("setp", [TEMPORARY if join else result, a, b], [COMPARISONS.get(comparison, comparison), *modifiers])
        if opposite:
            raise KeyError("a second result")
        if join:
            self._emit(join, [result, TEMPORARY, *other], ["pred"])

    def _assemble_set(self, operands, modifiers):
        true = {"f16": 0x3C00, "f32": 0x3F800000}.get(modifiers.pop(-2), 2**64 - 1)
        self._assemble_setp(["%temporary", *operands[1:]], modifiers)
        self._emit("selp", [operands[0], Constant(true), ZERO, TEMPORARY])

    def _dot_product(self, operands, modifiers, count):
        (result, a, b, total), width = operands, 32 // count
        factor, byte = self._new_register(), self._new_register()
        for i in range(count):
            self._emit("bfe", [factor, a, Constant(i * width), Constant(width)], modifiers[-2:-1])
            self._emit("bfe", [byte, b, Constant(8 * i + 16 * ("hi" in modifiers)), Constant(8)], modifiers[-1:])
            self._emit("mad", [result if i == count - 1 else TEMPORARY, factor, byte, TEMPORARY if i else total])

    def _assemble_dp2a(self, operands, modifiers):
        self._dot_product(operands, modifiers, 2)

    def _assemble_dp4a(self, operands, modifiers):
        self._dot_product(operands, modifiers, 4)

    def _assemble_bra(self, operands, modifiers):
        self._emit("bra", [SINK], label=operands[0])

    def _assemble_ret(self, operands, modifiers):
        caller = self._function.caller
        self._emit(*(("exit", []) if caller is None else ("ret", [SINK, caller])))

    def _assemble_call(self, operands, modifiers):
        results = _items(operands.pop(0)) if operands[0][0] == "(" else []
        name, arguments = operands[0], _items(operands[1]) if operands[1:] else []
        if name in ("__assertfail", "vprintf"):
            self._emit("trap", [])
            return
        function = self._functions[name]
        for slot, argument in zip(function.parameters, arguments, strict=True):
            self._emit("copy", [SINK, slot, argument, Constant(slot.size)])
        self._emit("call", [function.caller], label=name)
        for slot, result in zip(function.results, results, strict=True):
            self._emit("copy", [SINK, result, slot, Constant(slot.size)])

    def _assemble_bar(self, operands, modifiers):
        if modifiers[0] == "warp":
            self._emit("warp_bar", [SINK] * 4 + operands)
        else:
            self._emit("bar", [], modifiers)

    _assemble_barrier = _assemble_bar

    def _assemble_shfl(self, operands, modifiers):
        result, _, in_range = operands[0].partition("|")
        self._emit("shfl", [result, *operands[1:], in_range or SINK], modifiers)

    def _assemble_vote(self, operands, modifiers):
        self._emit("vote", [*operands[:2], SINK, SINK, operands[2]], modifiers)

    def _link(self):
        """Give each constant a register, between the special registers and the program's own."""
        first, constants = REGISTERS["first_constant"], {}
        for _, operands in self._rows:
            for i, operand in enumerate(operands):
                if not isinstance(operand, int):
                    value = self._labels[operand] if isinstance(operand, str) else operand.value
                    operands[i] = ~constants.setdefault(value, len(constants))
        fields, operands = (np.array(part, np.int32) for part in zip(*self._rows))
        operands = np.where(operands < 0, first + ~operands, operands + (operands >= first) * np.int32(len(constants)))
        self.code = np.hstack([fields[:, :1], operands[:, :1], fields[:, 1:], operands[:, 1:]])
        self.constants = np.array(list(constants), np.uint64)
        self.entry, self.register_count = self._labels[self._kernel], self._register_count + len(constants)
        self.cooperates = not COOPERATIVE.isdisjoint(fields[:, 0].tolist())
