"""A MkDocs hook. In the manual a file's name follows a code block's language; MkDocs wants it as a title."""

import re


def on_page_markdown(markdown, **_):
    return re.sub(r"^(```\w+) (\S+)$", r'\1 title="\2"', markdown, flags=re.MULTILINE)
