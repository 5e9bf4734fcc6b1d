"""Compiles the engine into the wheel: for this CPU's level, or for those in FASTRIDGE_LEVELS."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileEngine(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            return
        self.scratch = tempfile.TemporaryDirectory()
        cache, compiled = Path(self.scratch.name, "cache"), Path(self.scratch.name, "compiled")
        levels = os.environ.get("FASTRIDGE_LEVELS", "").replace(",", " ").split()
        for target in [{"NUMBA_CPU_NAME": level} for level in levels] or [{}]:
            variables = {"NUMBA_CACHE_DIR": str(cache), **os.environ, **target}
            variables.pop("NUMBA_DISABLE_JIT", None)
            command = [sys.executable, "-m", "fastridge._precompile", compiled]
            subprocess.run(command, cwd=self.root, env=variables, check=True)
        build_data["force_include"][str(compiled)] = "fastridge/_engine/compiled"
        build_data.update(pure_python=False, infer_tag=True)
