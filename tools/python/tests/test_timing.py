"""The cycle model with the real `ptxas`, and parts of a grid."""

import numpy as np
import pytest

import lanescope


@pytest.fixture
def column(root):
    def column(rows, **options):
        ptx = root / "tests/data/hardware/unrolled/kernel.ptx"
        return lanescope.launch(ptx, **{"grid": 1, "block": 32, "args": [np.zeros(8192, np.float32), rows]} | options)

    return column


def test_the_cycles_follow_the_machine_code(column):
    real, modelled = column(64, timing=True), column(64, timing=True, ptxas=False)
    assert "they follow the machine code of `ptxas`" in str(real)
    assert "they follow a model of `ptxas`" in str(modelled)
    # Four loads at a time wait for the L2 cache.
    assert real.cycles == pytest.approx(16 * 350, rel=0.15)
    assert modelled.cycles == pytest.approx(real.cycles, rel=0.15)


def test_a_tuple_is_one_block_and_a_list_is_several(column):
    def ran(blocks):
        return str(column(1, grid=(4, 3), checks="none", blocks=blocks)).split("ran: ")[1].splitlines()[0]

    assert ran((1, 2)) == "(1,2,0)"
    assert ran([(0, 0), "-1,1:"]) == "(0,0,0), (3,1,0), (3,2,0)"
