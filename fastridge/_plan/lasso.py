"""The lasso's methods, and how its folds share their work."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._data.arrays import is_sparse
from .._data.folds import Fold, is_partition, moments_by_fold
from .._data.memory import fits
from .._engine.runtime import pool
from .._problem import Problem
from .._solvers.lasso import methods as lasso_methods
from .._solvers.lasso.blocks import BlockProblem
from .._solvers.lasso.cv import LassoFolds
from .._solvers.lasso.problem import MIN_NULL_SHARE, LassoProblem, Options, Planner
from .._solvers.lasso.task import Segment, Task
from .._solvers.solution import Solution
from .fallback import (
    FINITE,
    Method,
    chosen,
    first_accepted,
)
from .ridge import SMALL_FLOPS, Plan

# The lasso: run(Run) emits the segments of a path that it certifies, and declines the rest.
LASSO_GRAM = Method(lasso_methods.GRAM, lasso_methods.gram, FINITE)
WORKING_SET = Method(lasso_methods.WORKING_SET, lasso_methods.working_set)
PROJECTION = Method(lasso_methods.PROJECTION, lasso_methods.projection)
ACTIVE_SET = Method(lasso_methods.ACTIVE_SET, lasso_methods.active_set)

WORKING_SET_FLOPS = 100, 400, 1200  # for each value of X: to start a path, for one fit, for more
WORKING_SET_MAX_SHARE = 1 / 3  # of tall X's columns, beyond which all the moments are smaller
ACTIVE_SET_MAX_DENSIFIED = 1 << 25  # entries of the triangle that QR may make of sparse X
SPARSE_PATH_FLOPS = 2000  # at least, for each entry of X


def prepare(problem: Problem, options: Options, steps: int = 1) -> LassoProblem:
    """The problem, prepared for the method that suits so many penalties."""
    kind = BlockProblem if options.has_blocks else LassoProblem
    return kind(problem, options, LASSO_PLANNER, steps)


def lasso_folds(
    problem: Problem, options: Options, folds: list[Fold], l2_ratio: float
) -> LassoFolds:
    """Folds that share one pass for their moments, or else take a thread each if X is sparse."""
    if is_sparse(problem.data.X):  # by columns once, and not for each fold
        problem = replace(problem, data=replace(problem.data, X=problem.data.X.tocsc()), known={})
    data, workers = problem.data, 1
    size = 4 * len(folds) * (8.0 * data.D * (data.D + data.T) + 1000)
    if _prefers_moments(problem, 2) and is_partition(folds, data.N) and fits(size):
        whole, tested, trained = moments_by_fold(data, folds)
        shared = prepare(problem.with_moments(whole), options)
        return LassoFolds(shared, folds, l2_ratio, tested=tested, trained=trained)
    if is_sparse(data.X):  # each fold holds a few copies of X
        workers = min(len(folds), pool.count(SPARSE_PATH_FLOPS * data.X.nnz))
        workers = workers if fits(workers * 40.0 * data.X.nnz) else 1
    return LassoFolds(prepare(problem, options, 2), folds, l2_ratio, workers)


def _prefers_moments(problem: Problem, steps: int) -> bool:
    data, (N, D) = problem.data, problem.data.X.shape
    if "moments" in problem.known or data.is_distributed:
        return True
    is_narrow = WORKING_SET_FLOPS[min(steps * data.T, 2)] >= D or isinstance(data.X, np.memmap)
    pays = D * D * (N + 100) <= SMALL_FLOPS or (N >= D and is_narrow)
    return chosen({WORKING_SET: not pays, LASSO_GRAM: True})[0] is LASSO_GRAM


def _lasso_plan(lasso: LassoProblem, task: Task) -> list[Method]:
    N, D = lasso.problem.data.X.shape
    is_sparse_design = is_sparse(lasso.problem.data.X) and not lasso.uses_moments
    descent = {LASSO_GRAM: True}
    if not lasso.uses_moments:
        descent = {WORKING_SET: True, LASSO_GRAM: N >= D and not is_sparse_design}
    densifies = is_sparse_design and min(N, D) * D > ACTIVE_SET_MAX_DENSIFIED
    if not N or densifies or not fits(40.0 * min(N, 5 * D) * D):  # there can be no QR
        return chosen(descent)
    if task.stop.positive or np.count_nonzero(task.l1) == D or not task.free().any():
        return chosen(descent | {ACTIVE_SET: True})
    # Free columns are solved for like any others, unless they leave next to nothing of y.
    if task.free().all() or task.stop.null_objective <= MIN_NULL_SHARE * task.stop.yy:
        descent = dict.fromkeys(descent, False)
    return chosen(descent | {PROJECTION: True, ACTIVE_SET: True})


def _solve_lasso(lasso: LassoProblem, task: Task, emit: Callable[[Segment], None]) -> None:
    methods = _lasso_plan(lasso, task)
    largest = WORKING_SET_MAX_SHARE * len(task.l1) if LASSO_GRAM in methods else math.inf
    first_accepted(methods, lasso_methods.Run(lasso, task, emit, ACTIVE_SET in methods, largest))


def _least_squares(problem: Problem) -> Solution:
    return Plan(replace(problem, penalty_factor=None)).ridge(np.zeros((1, 1)))[0]


LASSO_PLANNER = Planner(_prefers_moments, _solve_lasso, _least_squares)
