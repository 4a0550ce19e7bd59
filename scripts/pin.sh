#!/usr/bin/env bash
# Rewrite constraints.txt from what .venv holds. PyTorch's GPU libraries follow PyTorch's own pins.
set -euo pipefail
cd "$(dirname "$0")/.."
{
  echo "# The versions that CI tests. scripts/pin.sh writes this file."
  .venv/bin/uv pip freeze -q -p .venv --exclude-editable |
    grep -Ev '^(pip|setuptools|triton|nvidia-.*|cuda-.*)==' | sed 's/+.*//'
} >constraints.txt
