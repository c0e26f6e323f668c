"""Filling in a sheet as a person would."""

import openpyxl


def fill(path, answer):
    """Write `answer(row)` into the first columns of a workbook, and return its rows as they were exported."""
    book = openpyxl.load_workbook(path)
    header, *lines = book.active.iter_rows()
    rows = [{name.value: cell.value for name, cell in zip(header, line, strict=True)} for line in lines]
    for row, line in zip(rows, lines, strict=True):
        values = answer(row)
        for cell, value in zip(line, values if isinstance(values, tuple) else [values], strict=False):
            cell.value = value
    book.save(path)
    return rows
