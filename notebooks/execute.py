"""Run the notebooks in a real kernel: `python notebooks/execute.py`."""

import os
import tempfile
from pathlib import Path

import nbclient
import nbformat
import tyro


def main(quick: bool = False, only: tuple[str, ...] = ()) -> None:
    """Execute each notebook in an empty folder, and save it with its outputs.

    Args:
        quick: Use a twentieth of each budget, skip the cells that need OpenGL, and save nothing.
        only: Run just the notebooks whose names contain one of these.
    """
    os.environ["PURERL_BUDGET"] = "0.05" if quick else "1"
    if quick:  # Compilation is then most of the time.
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
        os.environ["XLA_FLAGS"] = (
            "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
        )
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(
            Path(__file__).parents[1].resolve() / ".jax_cache"
        )
    for path in sorted(Path(__file__).parent.glob("*.ipynb")):
        if only and not any(part in path.name for part in only):
            continue
        notebook = nbformat.read(path, as_version=4)
        with tempfile.TemporaryDirectory() as folder:
            client = nbclient.NotebookClient(
                notebook, timeout=900, record_timing=False, coalesce_streams=True
            )
            if quick:
                client.skip_cells_with_tag = "needs-opengl"
            client.execute(cwd=folder)
        if not quick:
            nbformat.write(notebook, path)
        print("ran", path.name, flush=True)


if __name__ == "__main__":
    tyro.cli(main)
