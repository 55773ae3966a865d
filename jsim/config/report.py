"""The options of `jsim report`."""

from jsim.config.schema import File, Heading, OptionSet


class ReportOptions(OptionSet):
    folder: File | None = Heading.OWN.option("The folder of any result.")
    out: File | None = Heading.OUTPUT.option(
        "The file to write, whose name ends in .html. By default FOLDER/report.html.", metavar="FILE"
    )
