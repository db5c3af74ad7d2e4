"""A traced program as plain C99. This package knows nothing of optimization.

`builder` turns the program into a `graph`, with the help of `expansions`. `emitter` turns that
into `statements`, by way of lazy `arrays` and their `loops`. `memory` places the buffers, and
`source` writes the text. `library` compiles it, and `backend` decides when to.
"""
