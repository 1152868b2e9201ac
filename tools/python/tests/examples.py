"""What the tests of the manual's examples share."""


def patched(text, diff):
    """A text with one run of lines changed, as the lines of a diff without a header say."""

    def side(dropped):
        return "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] != dropped)

    assert text.count(side("+")) == 1
    return text.replace(side("+"), side("-"))
