"""Run generated C in a program of its own, under the address and undefined-behaviour sanitizers."""

import shutil
import subprocess

import numpy as np
import pytest

from tvjax._core.tracing.walking import Body
from tvjax.codegen.source import Graph, Source

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
MAIN = """
int main(void) {
  const size_t sizes[] = {SIZES};
  enum {count = sizeof sizes / sizeof *sizes};
  void *at[count];
  work *w = malloc(sizeof *w);
  for (int i = 0; i < count; i++) at[i] = malloc(sizes[i]);
  for (int turn = 0; turn < TURNS; turn++) {
    memset(w, 0x7f - turn, sizeof *w);
    for (int i = 0; i < count; i++)
      if (i < GIVEN && fread(at[i], 1, sizes[i], stdin) != sizes[i]) return 1;
      else if (i >= GIVEN) memset(at[i], 0x7f, sizes[i]);
    setup(w, at);
    run(w, at);
    for (int i = GIVEN; i < count; i++) fwrite(at[i], 1, sizes[i], stdout);
  }
  for (int i = 0; i < count; i++) free(at[i]);
  free(w);
  return 0;
}
"""


def run_sanitized(function, samples, folder):
    """The leaves of `function(*sample)` for each sample. Each array has just its own bytes."""
    body, held, _ = Body.with_constants(function, *samples[0])
    source = Source.of(graph := Graph.of(body, fixed=len(held)), "")
    sizes = [value.size * value.dtype.itemsize for value in graph.given + graph.results]
    main = MAIN.replace("SIZES", str(sizes)[1:-1]).replace("GIVEN", str(len(graph.given)))
    text = [f"#include <{name}.h>" for name in ("math", "stdint", "stdio", "stdlib", "string")]
    text += [f"typedef struct {{ {' '.join(source.members)} }} work;", *source.definitions()]
    text += [source.stages, main.replace("TURNS", str(len(samples)))]
    (folder / "main.c").write_text("\n".join(text))
    build = ["cc", "-std=c99", "-pedantic-errors", *SANITIZERS, "main.c", "-lm", "-o", "main"]
    subprocess.run(build, cwd=folder, check=True)

    constants = [value.constant for value in graph.constants]
    arrays = [np.asarray(x) for sample in samples for x in (*held, *sample, *constants)]
    given = b"".join(array.tobytes() for array in arrays)
    # The leak checker needs a permission that containers often lack, and nothing is allocated.
    done = subprocess.run(
        [folder / "main"], input=given, capture_output=True, env={"ASAN_OPTIONS": "detect_leaks=0"}
    )
    assert done.returncode == 0, done.stderr.decode()
    fields = [(f"f{i}", value.dtype, value.shape) for i, value in enumerate(graph.results)]
    return [[row[name] for name, *_ in fields] for row in np.frombuffer(done.stdout, fields)]
