"""The experiments of the CDCMS and Droplets papers, which `driftwell reproduce` runs."""
