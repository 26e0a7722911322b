"""Run every notebook from an empty folder, and fail on the first error. `--save` stores the new outputs."""

import sys
import tempfile
import time
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

paths = sorted((Path(__file__).resolve().parents[1] / "notebooks").glob("*.ipynb"))
if not paths:
    sys.exit("No notebooks were found.")
for path in paths:
    notebook, start = nbformat.read(path, as_version=4), time.perf_counter()
    # With no folders to search, "python3" is this interpreter and not a kernel installed elsewhere.
    kernel = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, kernel, timeout=300, record_timing=False)
        client.execute(cwd=folder, cleanup_kc=True)
    if "--save" in sys.argv[1:]:
        nbformat.write(notebook, path)
    print(f"{path.name}: ran in {time.perf_counter() - start:.0f} s", flush=True)
