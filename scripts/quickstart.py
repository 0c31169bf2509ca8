"""Set up .venv, check this machine's stack, and profile, optimize and compare a small model.

Options go to `torchrig demo`.
"""

import sys

from project_environment import PYTHON, ROOT, prepare, run

if __name__ == "__main__":
    prepare()
    defaults = ["--yes", "--python", str(PYTHON), "--output", str(ROOT / "results")]
    sys.exit(run("-m", "torchrig", "demo", *defaults, *sys.argv[1:]))
