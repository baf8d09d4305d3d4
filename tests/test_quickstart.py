import os
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT, demo_lines


@pytest.mark.slow
def test_make_quickstart_ends_with_samples_and_a_good_score(tmp_path):
    output = subprocess.check_output(
        ["make", "quickstart", f"PYTHON={sys.executable}"],
        cwd=ROOT,
        env=os.environ | {"NMT_WORKDIR": str(tmp_path)},
        text=True,
    )
    assert demo_lines("test.en")[0] in output
    assert float(re.search(r"^BLEU = (\S+)", output, re.MULTILINE)[1]) > 80
