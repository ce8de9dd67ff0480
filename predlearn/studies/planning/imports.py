"""The modules that ``code`` lists, and the dotted names that resolve inside them."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from predlearn.errors import InputError, unknown
from predlearn.studies.planning.own_metric import is_scorer


class Code:
    """Files (``*.py``) and installed modules, by name. It is also the importer of those files."""

    def __init__(self, listed: Sequence[str], key: str) -> None:
        self.key, self.files = key, dict[str, Path]()
        self.modules = [entry for entry in listed if not entry.endswith(".py")]
        for file in (Path(entry).resolve() for entry in listed if entry.endswith(".py")):
            self._check_file(file)
            self.files[file.stem] = file

    def _check_file(self, file: Path) -> None:
        name = file.stem
        if not file.is_file():
            raise InputError(f"{self.key}: there is no file {file}.")
        if not name.isidentifier() or name.startswith("__"):
            raise InputError(f"{self.key}: {file.name} needs a name that Python can import.")
        if name in sys.modules or name in self.files:
            other: Any = self.files.get(name) or vars(sys.modules[name]).get("__file__", "")
        else:
            other = spec.origin or file if (spec := find_spec(name)) else file
        if Path(other or "").resolve() != file:
            raise InputError(f"{self.key}: {file} would hide another module {name}; rename it.")

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Listed files may import each other, and nothing else in their folder."""
        loader: Any = self
        return ModuleSpec(name, loader) if name in self.files else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's default serves."""

    def exec_module(self, module: ModuleType) -> None:
        """Run the source. Cached bytecode could miss an edit within the same second."""
        file = self.files[module.__name__]
        module.__file__ = str(file)
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))

    def load(self, name: str, key: str) -> ModuleType:
        """The module ``name``. Whatever it raises is a mistake at ``key``."""
        try:
            return importlib.import_module(name)
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if Path(frame.filename) in self.files.values()]
            place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
            if isinstance(error, ModuleNotFoundError):
                place += f". Install it, or list its file, as in {error.name}.py"
            problem = f"{type(error).__name__}: {error}{place}"
            raise InputError(f"{key}: importing {name} raised {problem}.") from error

    def lists(self, name: str) -> bool:
        """Whether the dotted ``name`` lies inside a listed module."""
        return any(name.startswith(f"{module}.") for module in (*self.files, *self.modules))

    def find(self, name: str, key: str) -> Any:
        """The class or function ``name``, which a listed module defines itself."""
        path, _, last = name.rpartition(".")
        if not self.lists(name):
            raise InputError(
                f"{key}: {name} is not inside what {self.key} lists, so it is not imported. List "
                f"its file or its module, such as {path.partition('.')[0]}.py or {path}."
            )
        outside = InputError(
            f"{key}: {name} is not a public class or function that is defined inside what "
            f"{self.key} lists. Name it by its own module, and list that."
        )
        private = any(part.startswith("_") or not part.isidentifier() for part in name.split("."))
        if private or ("." in path and path.partition(".")[0] in self.files):
            raise outside
        # By import, since an attribute could lead to any module that this one has imported.
        module = self.load(path, key)
        try:
            found = getattr(module, last)
        except AttributeError:
            public = [n for n, v in vars(module).items() if callable(v) and n[0] != "_"]
            raise InputError(f"{key}: {unknown(f'name in {path}:', last, public)}") from None
        if path in self.files and is_scorer(found):
            return found
        home = f"{getattr(found, '__module__', '')}."
        exported = last in getattr(module, "__all__", ())
        inside = self.lists(home) or (exported and home.startswith(f"{path.split('.')[0]}."))
        if not (inside and (inspect.isclass(found) or inspect.isroutine(found))):
            raise outside
        return found


@contextmanager
def imported(listed: Sequence[str], key: str = "code") -> Iterator[Code]:
    """Import what is ``listed``. Afterwards the files' names are free again."""
    code = Code(listed, key)
    earlier = {name: sys.modules.pop(name) for name in code.files if name in sys.modules}
    with ExitStack() as stack:
        stack.callback(sys.modules.update, earlier)
        for name in code.files:
            stack.callback(sys.modules.pop, name, None)
        sys.meta_path.insert(0, code)
        stack.callback(sys.meta_path.remove, code)
        for name in code.modules:
            code.load(name, key)
        for name in code.files:
            # Workers and cluster jobs get the code as it is now, whatever becomes of the file.
            cloudpickle.register_pickle_by_value(module := code.load(name, key))
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield code
