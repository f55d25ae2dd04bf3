import re
from html import unescape

import pytest

import isotrope


@pytest.fixture
def page_text(tmp_path):
    """Write a report, and return its words without the markup."""

    def write(model, data=None, **options):
        isotrope.report(model, tmp_path / "report.html", data, **options)
        body = (tmp_path / "report.html").read_text("utf-8").partition("<body>")[2]
        body = re.sub("(?s)<script.*?</script>", "", body)
        return " ".join(unescape(re.sub("<[^>]*>", " ", body)).split())

    return write
