"""The tables of a report, each made from the rows that all of them share."""
