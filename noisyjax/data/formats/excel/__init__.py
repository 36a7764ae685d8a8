"""Excel workbooks. An `.xlsx` file is a ZIP archive whose *members* are XML files.

Rows and columns count from 1 throughout, as in the spreadsheet.
"""
