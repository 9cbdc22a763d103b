#!/bin/bash
#SBATCH --job-name=acid-match
#SBATCH --nodes=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=04:00:00

# Match two catalogs on one node and save the result:
#
#     sbatch batch.slurm CATALOG_DIRECTORY LEFT RIGHT OUTPUT
#
# Submit it from the environment that has acid. acid takes the cores and memory that Slurm grants.
# If the time runs out, submit the same command again: the save goes on from where it stopped.

set -euo pipefail

exec python - "$@" <<'PYTHON'
import sys

import astropy.units as u

import acid

directory, left, right, output = sys.argv[1:]
acid.init(directory)
matches = acid.open(left).crossmatch(acid.open(right), radius=1 * u.arcsec)
print(f"{matches.save(output).count():,} rows in {output}")
PYTHON
