"""The runner behind `./dev bench`.

Each bench/AREA/cases.py may define TABLES, PLOTS and EXCERPTS, as lists of the classes in model.py.
`--write` keeps each row's result in docs/measurements.json. From that it puts each table between
the lines `<!-- bench:NAME -->` and `<!-- /bench -->` of whichever page has them.
"""
