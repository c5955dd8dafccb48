from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ORACLE = ROOT / "tests/compiler/lint/upstream_oracle.py"
"""A program that runs verl's own start-up code."""
