"""Other libraries' solvers. A benchmark poses its problem once, as a `tv.problems.Problem`.

The methods of `first_order` play that as it is. Those of `solvers` need matrices, which
`Program.of` reads from the problem's functions.
"""
