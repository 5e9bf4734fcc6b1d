"""Peers that need another language or environment, or that may crash.

A worker reads one request a line and answers each with one line:

    load JOB FOLDER    read the arrays in FOLDER and set the job up, untimed
    run TOL FOLDER     run it, write FOLDER/answer, and print the seconds it took
    version NAME -     print a package's version

An array on disk is all float64: the number of axes, the shape, then the values in Fortran order.
"""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from scipy import sparse

from bench.results import ROOT
from bench.timing import Entry, NotInstalled, Timed
from bench.workers.python import read_array, write_array


class Worker:
    """One process, started when first needed, and again after a cut-off or a crash."""

    def __init__(self, program, *arguments):
        self.command = [program and shutil.which(program), *arguments]
        self.process = self.loaded = None

    def ask(self, *words):
        if not self.command[0]:
            raise NotInstalled
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
        self.process = self.process or subprocess.Popen(self.command, **pipes)
        try:
            print(*words, sep="\t", file=self.process.stdin, flush=True)
            reply = self.process.stdout.readline().strip()
            if not reply:
                raise RuntimeError(f"its process ended with status {self.process.wait()}")
        except BaseException:
            self.process.kill()
            self.process.wait()
            self.process = self.loaded = None
            raise
        if reply == "missing":
            raise NotInstalled
        return reply

    def entry(self, job, arrays, **options):
        @cache
        def folder():
            made = TemporaryDirectory()
            for name, value in arrays.items():
                if sparse.issparse(value):
                    coo = value.tocoo()
                    write_array(Path(made.name, "shape"), coo.shape)
                    name, value = "triplets", [coo.row, coo.col, coo.data]
                write_array(Path(made.name, name), value)
            return made

        def prepare():
            if self.loaded is not folder:
                self.ask("load", job, folder().name)
                self.loaded = folder

        def run(tol=0):
            seconds = float(self.ask("run", tol, folder().name))
            return Timed(seconds, read_array(Path(folder().name, "answer")))

        return Entry(run, prepare, **options)


GLMNET = Worker("Rscript", "bench/workers/glmnet.R")
ADELIE, TINYGP, ISOLATED = (
    Worker(python, "-m", "bench.workers.python")
    for python in (os.getenv("ADELIE_PYTHON"), os.getenv("TINYGP_PYTHON"), sys.executable)
)


def versions():
    found = {}
    for name, worker in {"glmnet": GLMNET, "adelie": ADELIE, "tinygp": TINYGP}.items():
        try:
            found[name] = worker.ask("version", name, "-")
        except NotInstalled:
            found[name] = "not installed"
    return found
