import re

import pytest

from tests.support.deployment import DEPLOY
from trimtab.cli.main import main


@pytest.mark.parametrize("file", ["Dockerfile", "compose.yaml", "kubernetes/trimtab.yaml"])
def test_every_variable_is_one_that_serve_reads(file, capsys):
    with pytest.raises(SystemExit):
        main(["serve", "--help"])
    known = set(re.findall(r"TRIMTAB_\w+", capsys.readouterr().out))
    used = set(re.findall(r"TRIMTAB_\w+", (DEPLOY / file).read_text()))
    assert used and used <= known
