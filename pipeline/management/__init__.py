"""Looking after an app from outside its workers.

It offers `StoredApp`, through which `driftwell models` reads and edits models, their files, and `repair`.
"""
