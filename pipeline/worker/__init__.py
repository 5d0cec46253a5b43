"""`driftwell worker`: a Faust app that runs one task for each partition that the group assigns to it.

It offers `process.run_worker`. `task.py` has a partition's life, and `dispatch.py` how records reach it.
"""
