"""The runner behind `./dev bench`.

Each bench/AREA/cases.py defines TABLES, a list of model.Table. `--write` puts a table between the
lines `<!-- bench:NAME -->` and `<!-- /bench -->` of whichever page under docs/ has them.
"""
