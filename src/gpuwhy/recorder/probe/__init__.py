"""What runs inside the job. This folder is put on its PYTHONPATH, so it needs only Python 3.9's standard library."""
