"""Loading MiniLM in a fresh process."""

import compileall
import json
import subprocess
import sys
from statistics import median

from tests.support.graphs import ROOT
from tests.support.models import MINILM_DIMS, minilm

# The high-water mark comes from /proc: getrusage would include the parent's, from before the exec.
_LOAD = """
import json, re, sys, time
start = time.perf_counter()
import fusionviz
imported = time.perf_counter()
fusionviz.load(sys.argv[1], dims=json.loads(sys.argv[2]))
end = time.perf_counter()
print(end - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], end - imported)
"""


def measure():
    compileall.compile_dir(ROOT / "fusionviz", quiet=1)  # As an installation does.
    command = [sys.executable, "-c", _LOAD, str(minilm()), json.dumps(MINILM_DIMS)]
    runs = [subprocess.run(command, capture_output=True, check=True).stdout.split() for _ in range(5)]
    yield "Load MiniLM, the first call", 1000 * median(float(run[2]) for run in runs), 1000, "ms"
    yield "The same with `import fusionviz`", 1000 * median(float(run[0]) for run in runs), 1000, "ms"
    yield "Peak memory of that process", max(int(run[1]) for run in runs) * 1024 / 1e6, 200, "MB"
