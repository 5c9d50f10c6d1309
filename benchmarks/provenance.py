"""Whether a stored score is of the code as it stands."""

import ast
import functools
import hashlib
from pathlib import Path

import purerl

PACKAGE = Path(purerl.__file__).parent
# These train and play nothing, and a score is stored with its whole config.
_ASIDE = ("analysis", "cli", "configs", "checking.py", "version.py")


@functools.cache
def code_digest(package: Path = PACKAGE) -> str:
    """Of the source that trains and evaluates, without its comments and docstrings."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        if path.relative_to(package).parts[0] not in _ASIDE:
            tree = ast.parse(path.read_bytes())
            digest.update(ast.unparse(_WithoutDocstrings().visit(tree)).encode())
    return digest.hexdigest()[:12]


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
