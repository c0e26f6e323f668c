"""Runs notebooks, and keeps their outputs in them for the site to show.

python docs/run_notebooks.py notebooks/*.ipynb
"""

import sys
import tempfile

import nbclient
import nbformat

for path in sys.argv[1:]:
    with tempfile.TemporaryDirectory() as folder:
        notebook = nbclient.execute(nbformat.read(path, 4), cwd=folder, record_timing=False, coalesce_streams=True)
    for cell in notebook.cells:
        if cell.cell_type == "code":  # progress bars and warnings name this machine's times and paths
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    nbformat.write(notebook, path)
