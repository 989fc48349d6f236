"""One module an operator, named after it.

Each has `inputs(case)`, `expected(case, inputs)` in NumPy, and a hook for each library that has
the operator. A hook imports its own library, since the others need not be installed.
"""
