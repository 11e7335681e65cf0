"""What people call the parts of Python that programs do not have."""

import ast

# By the names of `ast`'s classes, since some exist only in later versions of Python.
_WORDS = {
    "FunctionDef AsyncFunctionDef": "a function definition",
    "ClassDef": "a class definition",
    "Return": "a return statement (the last expression is the result)",
    "Delete": "a del statement",
    "TypeAlias": "a type alias",
    "AnnAssign": "a type annotation on anything but a name",
    "For AsyncFor": "a for loop",
    "While": "a while loop",
    "If": "an if statement (write `a if condition else b`)",
    "With AsyncWith": "a with block",
    "Match": "a match statement",
    "Raise": "a raise statement",
    "Try TryStar": "a try block",
    "Assert": "an assert statement",
    "Import ImportFrom": "an import",
    "Global": "a global declaration",
    "Nonlocal": "a nonlocal declaration",
    "Pass": "a pass statement",
    "Break": "a break statement",
    "Continue": "a continue statement",
    "NamedExpr": "an assignment with := (put it on a line of its own)",
    "Lambda": "a lambda function",
    "Dict": "a dictionary",
    "Set": "a set",
    "List": "a list",
    "Tuple": "a tuple (values separated by commas)",
    "ListComp": "a list comprehension",
    "SetComp": "a set comprehension",
    "DictComp": "a dictionary comprehension",
    "GeneratorExp": "a generator expression",
    "Await": "an await expression",
    "Yield YieldFrom": "a yield expression",
    "Call": "a call of a method or of a module's function (the functions are abs, min and max)",
    "JoinedStr FormattedValue": "an f-string",
    "Attribute": "an attribute (a name after a dot)",
    "Subscript Slice": "an index or slice in square brackets",
    "Starred": "unpacking with *",
    "Pow": "the power operator **",
    "MatMult": "the matrix product @",
    "LShift": "the bit shift <<",
    "RShift": "the bit shift >>",
    "BitAnd": "the bitwise operator & (for booleans, write `and`)",
    "BitOr": "the bitwise operator | (for booleans, write `or`)",
    "BitXor": "the bitwise operator ^",
    "Invert": "the bitwise operator ~ (for booleans, write `not`)",
    "Is": "the identity test `is` (write ==)",
    "IsNot": "the identity test `is not` (write !=)",
    "In": "the membership test `in`",
    "NotIn": "the membership test `not in`",
}
_NAMES = {kind: words for kinds, words in _WORDS.items() for kind in kinds.split()}
_LITERALS = {str: "a string", bytes: "a string of bytes", complex: "a complex number", type(None): "None"}


def name_of(construct: ast.AST) -> str:
    """For a message, with what to write in its place where there is something."""
    if isinstance(construct, ast.Constant):
        return _LITERALS.get(type(construct.value), "an ellipsis")
    return _NAMES.get(type(construct).__name__, "this part of Python")
