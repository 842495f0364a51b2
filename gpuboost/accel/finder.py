"""The import hook that answers for `xgboost` and its public modules."""

import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from gpuboost import XGBOOST_VERSION

MODULES = "callback collective config core dask interpret plotting sklearn training".split()


class Finder:
    """An entry of sys.meta_path, and the loader of what it finds."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "distributed":
            watch_dask_clients()
        elif name == "xgboost":
            facade = Path(__file__).with_name("facade.py")
            return spec_from_file_location(name, facade, submodule_search_locations=[])
        elif name.startswith("xgboost.") and name.removeprefix("xgboost.") in MODULES:
            return ModuleSpec(name, cls)  # type: ignore[arg-type]
        return None

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """Answer with gpuboost's own module, so that a library that patches one patches both."""
        name = module.__name__
        sys.modules[name] = import_module(name.replace("xgboost", "gpuboost", 1))

    @staticmethod
    def find_distributions(context: Any = None) -> Iterator[Any]:
        """Answer importlib.metadata.version("xgboost"). Lists of what is installed stay true."""
        if (getattr(context, "name", None) or "").lower() != "xgboost":
            return
        from importlib.metadata import Distribution

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                fields = f"Metadata-Version: 2.1\nName: xgboost\nVersion: {XGBOOST_VERSION}\n"
                return fields if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return Path(__file__).parent / path

        yield StandIn()


def watch_dask_clients() -> None:
    """Have every Dask client, present or to come, turn the accelerator on in its cluster."""
    import dask.config

    name = f"{__package__}.cluster"
    preloads = dask.config.get("distributed.client.preload", [])
    preloads = [preloads] if isinstance(preloads, str) else list(preloads)
    if name in preloads:
        return
    arguments = dask.config.get("distributed.client.preload-argv", [])
    if arguments and not isinstance(arguments[0], str):  # A list for each preload.
        dask.config.set({"distributed.client.preload-argv": [*arguments, []]})
    dask.config.set({"distributed.client.preload": [*preloads, name]})
    if "distributed" in sys.modules:
        import_module(name).reach_current_client()
