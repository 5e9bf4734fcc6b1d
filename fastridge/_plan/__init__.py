"""Every choice of method by size, dtype or cost.

A plan lists the methods that suit a problem, fastest first. Choices that need the numbers, such as
whether to refine, stay in the solvers.
"""
