from symrt.ops.core.record import OPERATORS
from tools.operator_reference import PAGE, render


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == render(), "run: python -m tools.operator_reference"


def test_every_conditional_storage_rule_is_put_in_words():
    public = [op for op in OPERATORS.values() if not op.internal]
    assert {op.name for op in public for rule in op.storage if rule.when and not rule.note} == set()
