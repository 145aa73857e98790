"""What the submitting program has set in its modules. Workers import those afresh, so it must travel with the job."""

import decimal
import dis
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from redmr import settings, store
from redmr.errors import JobError
from redmr.job import module_state
from redmr.job.model import Job
from redmr.planning import sources
from redmr.protocol.units import show_size

_DECIMAL_SETTINGS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


class ScriptState:
    """Finds the globals that a job can reach: those of the user's modules and classes whose names its code mentions."""

    def __init__(self, job: Job, held: list[Any], paths: dict[str, str], in_process: bool) -> None:
        self.digests: dict[str, str] = {}
        self._packages = {path: sources.package_of(name) for name, path in paths.items()}
        self._in_process = in_process
        self._carried: dict[str, Any] = {}
        self._holders: dict[str, Any] = {}  # modules and classes, by the start of their globals' names
        self._mentioned: set[str] = set()
        self._met: dict[int, Any] = {}
        self._waiting = [value for value in held if callable(value) or type(value) in (ModuleType, CodeType)]
        self._shapes_in = cache(lambda path: set(map(module_state.shape, sources.code_in(path))))
        for _, function in () if job.file else job.functions():
            if isinstance(function, str):
                module, _, name = function.partition(":")
                self._waiting.append(sys.modules.get(module))
                self._mentioned.update(name.split("."))
        self._explore({id(value) for value in held})

    def _explore(self, in_pickle: set[int]) -> None:
        while self._waiting:
            while self._waiting:
                if id(value := self._waiting.pop()) not in self._met:
                    self._met[id(value)] = value
                    # A function that cannot be imported is pickled with its globals.
                    pickled_whole = type(value) is FunctionType and id(value) in in_pickle
                    if not pickled_whole or (value.__module__ != "__main__" and module_state.is_importable(value)):
                        self._meet(value)
            for start, holder in self._holders.items():
                for name in sorted(self._mentioned.intersection(vars(holder))):
                    if not name.startswith("__"):
                        self._add(start + name)

    def _add(self, name: str) -> None:
        if name not in self.digests:
            self.digests[name] = module_state.digest(name, self._waiting.append)

    def _is_own(self, module: Any) -> bool:
        return (
            getattr(sys.modules.get(module), "__dict__", {}).get("__file__") in self._packages and module != "__main__"
        )

    def _meet(self, value: Any) -> None:
        kind = type(value)
        if kind is CodeType:
            for code in sources.nested(value):
                self._mentioned.update(code.co_names, (text for text in code.co_consts if isinstance(text, str)))
                package = self._packages.get(code.co_filename, "")
                self._waiting += map(sys.modules.get, sources.imported_by(code, package))
        elif issubclass(kind, ModuleType):
            if self._is_own(value.__name__):
                self._holders[f"{value.__name__}:"] = value
        elif issubclass(kind, type):
            if self._is_own(value.__module__):
                if module_state.is_importable(value):
                    self._holders[f"{value.__module__}:{value.__qualname__}."] = value
                for member in vars(value).values():
                    self._waiting += [member, *(getattr(member, part, None) for part in ("__func__", "fget", "func"))]
                self._waiting += value.__bases__
        elif kind is FunctionType:
            self._meet_function(value)
        if callable(value):
            self._waiting.append(getattr(value, "__dict__", {}).get("__wrapped__"))

    def _meet_function(self, function: FunctionType) -> None:
        module = function.__globals__.get("__name__", "")
        if not (self._is_own(module) or module == "__main__"):
            return
        self._waiting += [function.__code__, sys.modules[module]]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is empty
                self._waiting.append(cell.cell_contents)
        if module == "__main__":
            self._waiting += [function.__globals__.get(name) for name in function.__code__.co_names]
            return
        self._refuse_edited(function, sys.modules[module])
        for name in ("__defaults__", "__kwdefaults__") if module_state.is_importable(function) else ():
            if getattr(function, name) and self._is_own(function.__module__):
                self._add(f"{function.__module__}:{function.__qualname__}.{name}")

    def _refuse_edited(self, function: FunctionType, module: ModuleType) -> None:
        code = function.__code__
        # Another loader, such as pytest's, may rewrite the code.
        if self._in_process or type(module.__loader__) is not SourceFileLoader or code.co_filename != module.__file__:
            return
        if module_state.shape(code) not in self._shapes_in(code.co_filename):
            raise JobError(
                f"`{code.co_qualname}` in {store.shown(code.co_filename)} has been edited since it was imported, so "
                f"workers would run other code; start Python again, or use importlib.reload({module.__name__})"
            )

    def carry(self, names: list[str]) -> None:
        """Take these globals along. One that cannot go is refused, unless it is a cache that the job fills itself."""
        room = settings.MAX_BUNDLE
        for name in names:
            value = module_state.value_of(name)
            try:
                if (size := len(cloudpickle.dumps(value))) > room:
                    raise ValueError(f"such values come to over {show_size(settings.MAX_BUNDLE)}")
            except Exception as error:
                if not (self._in_process or self._is_filled_by_job(name)):
                    raise JobError(
                        f"`{name.replace(':', '.')}` has changed since its module was imported, and cannot be sent "
                        f"to the workers ({error}); set it as the module is imported, or in the function that uses it"
                    ) from None
            else:
                room -= size
                self._carried[name] = value

    def _is_filled_by_job(self, name: str) -> bool:
        last = module_state.holder_of(name)[1]
        codes = (code for value in self._met.values() if type(value) is CodeType for code in sources.nested(value))
        for code in (code for code in codes if last in code.co_names):
            for step in dis.get_instructions(code):
                assigns = step.opname in ("STORE_GLOBAL", "STORE_ATTR") and step.argval == last
                if assigns or step.opname == "STORE_SUBSCR" or step.argval == "setdefault":
                    return True
        return last.endswith("defaults__")

    def pickled(self) -> bytes:
        context = _decimal_settings()
        return bytes(cloudpickle.dumps((self._carried, context))) if self._carried or context else b""

    def carried_digests(self) -> dict[str, str]:
        digests = {name.replace(":", "."): self.digests[name] for name in self._carried}
        return digests | ({"the decimal context": repr(context)} if (context := _decimal_settings()) else {})


def _decimal_settings() -> dict[str, Any]:
    """Those of the current context, if it is not Python's default."""
    current, default = (
        {name: getattr(context, name) for name in _DECIMAL_SETTINGS} | {"traps": dict(context.traps)}
        for context in (decimal.getcontext(), decimal.Context())
    )
    return {} if current == default else current
